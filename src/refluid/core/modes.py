"""The modes of torch that a caller may have switched on around a run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

P = ParamSpec("P")
T = TypeVar("T")


class _Observers(threading.local):
    count = 0


_observers = _Observers()


class Observer(TorchDispatchMode):
    """A dispatch mode that need not see every write, so that kernels are still chosen under it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo, which takes seconds.

    def __enter__(self) -> Any:
        _observers.count += 1
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        _observers.count -= 1
        super().__exit__(*raised)


def is_transformed() -> bool:
    """Whether a tracer or a transform is following torch's calls, and would miss other writes."""
    return (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or ((modes := torch._C._len_torch_dispatch_stack()) > 0 and modes > _observers.count)
        or forward_ad._current_level >= 0
    )


def _arithmetic_is_changed() -> bool:
    return (
        torch._C._is_any_autocast_enabled()
        or torch.get_default_dtype() is not torch.float32
        or torch._C._is_torch_function_mode_enabled()  # A default device is such a mode.
    )


def plain_arithmetic() -> AbstractContextManager[None]:
    """No autocast, and new tensors are float32 on the CPU unless they say otherwise."""
    return _restored_arithmetic() if _arithmetic_is_changed() else _UNCHANGED


_UNCHANGED = nullcontext()


@contextmanager
def _restored_arithmetic() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch._C._DisableAutocast())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) is not torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield


def default_modes(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function in `plain_arithmetic`, and outside inference mode."""

    @wraps(function)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> T:
        if not (_arithmetic_is_changed() or torch.is_inference_mode_enabled()):
            return function(*args, **kwargs)
        with torch.inference_mode(False), plain_arithmetic():
            return function(*args, **kwargs)

    return shielded
