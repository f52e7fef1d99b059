"""refluid runs PaddlePaddle Fluid programs unmodified. Programs use it as `import paddle.fluid`."""

from typing import TYPE_CHECKING, Any

from refluid.activation import activate

if TYPE_CHECKING:
    from refluid.core.dispatch import reference_mode
    from refluid.export.torch_module import to_torch
    from refluid.ops.custom import register_operator

__version__ = "0.1.0"
__all__ = ["__version__", "activate", "reference_mode", "register_operator", "to_torch"]


def __getattr__(name: str) -> Any:
    # Importing torch takes a second, which `refluid run` and `activate` should not pay.
    if name == "to_torch":
        from refluid.export.torch_module import to_torch

        return to_torch
    if name == "reference_mode":
        from refluid.core.dispatch import reference_mode

        return reference_mode
    if name == "register_operator":
        from refluid.ops.custom import register_operator

        return register_operator
    raise AttributeError(f"module 'refluid' has no attribute {name!r}")
