"""What scripts ask `core` about the original's build."""

from typing import Any

from refluid.ir import VarType, grad_name

__all__ = [
    "grad_var_suffix",
    "is_compiled_with_brpc",
    "is_compiled_with_dist",
    "is_compiled_with_mkldnn",
    "size_of_dtype",
]


def is_compiled_with_dist() -> bool:
    """Whether several processes can train together."""
    return True


def is_compiled_with_brpc() -> bool:
    return False


def is_compiled_with_mkldnn() -> bool:
    """False: the original's MKL-DNN passes and its int8 engine are not here."""
    return False


def grad_var_suffix() -> str:
    return grad_name("")


def size_of_dtype(dtype: Any) -> int:
    """The bytes of one element."""
    return VarType.of(dtype).numpy.itemsize
