"""Keeps `torch.jit.trace` from taking for a constant what the next input may change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from refluid.errors import Unsupported

_HOST_READS = frozenset(
    [
        "__array__",
        "__contains__",
        "__float__",
        "__index__",
        "__int__",
        "item",
        "numpy",
        "tolist",
    ]
)
_LOGICAL = frozenset(["__and__", "__or__", "__rand__", "__ror__", "bitwise_and", "bitwise_or"])
_CONSTRUCTORS = frozenset(["as_tensor", "asarray", "new_tensor", "tensor"])
# What `size += 1` and the like call. A traced size is a tensor, but must behave as a number.
_OUT_OF_PLACE: dict[str, Callable[..., Tensor]] = {
    "add_": torch.add,
    "sub_": torch.sub,
    "mul_": torch.mul,
    "floor_divide_": torch.floor_divide,
}


@contextmanager
def untraced() -> Iterator[None]:
    """Read sizes without a record of it."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def _check_unchanged(value: Tensor, traced: Tensor) -> Tensor:
    if bool(value != traced):
        raise RuntimeError("this input needs other sizes or branches than the one that was traced")
    return value


@cache
def _scripted_check() -> Callable[[Tensor, Tensor], Tensor]:
    """A trace records no `if`, except in TorchScript."""
    return torch.jit.script(_check_unchanged)


def _guard_scalar(value: Tensor) -> None:
    """Make the trace raise if this number, which Python is about to read, ever differs."""
    if value.dim():
        raise Unsupported("torch.jit.trace would fix values that depend on the input")
    _scripted_check()(value, torch.tensor(value.item(), dtype=value.dtype, device=value.device))


def _guard_items(data: Any) -> None:
    for item in data if isinstance(data, list | tuple) else ():
        if isinstance(item, Tensor):
            _guard_scalar(item)
        _guard_items(item)


class TraceGuards(TorchFunctionMode):
    """Where Python reads a size or a scalar, the trace checks it. Reading an array is refused."""

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = func.__name__
        if name == "__bool__":
            _guard_scalar(args[0] != 0)
        elif name in _HOST_READS:
            _guard_scalar(args[0])
        elif name == "__len__":
            _guard_scalar(args[0].size(0))
        elif name in _CONSTRUCTORS:
            _guard_items(args[-1])
        elif name in _OUT_OF_PLACE and not args[0].dim():
            func = _OUT_OF_PLACE[name]
        elif name in _LOGICAL:  # TorchScript has no operators on a tensor and a bool.
            args = [torch.tensor(each) if isinstance(each, bool) else each for each in args]
        elif func == Tensor.data.__get__:  # type: ignore[attr-defined]
            func = Tensor.detach
        return func(*args, **(kwargs or {}))
