"""The choice between an operator's kernels and its reference."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from refluid.core.modes import is_transformed, plain_arithmetic
from refluid.errors import Unsupported


class _Mode(threading.local):
    reference = False


_mode = _Mode()


@contextmanager
def reference_mode() -> Iterator[None]:
    """Make every operator that this thread calls run its reference, in plain torch calls.

    References can be differentiated twice, which the sequence kernels cannot.
    """
    before, _mode.reference = _mode.reference, True
    try:
        yield
    finally:
        _mode.reference = before


def in_reference_mode() -> bool:
    return _mode.reference


@dataclass(frozen=True, slots=True)
class Kernel:
    """A backend's implementation of an operator. `Primitive.kernel` explains it."""

    function: Callable[..., Any]
    when: Callable[..., object] | None
    defaults: dict[str, Any]
    on_device: Callable[[Tensor], bool]
    dtype: torch.dtype | None
    # The positions of the inputs to check: bare tensors, and others with what lists their tensors.
    bare: Sequence[int]
    wrapped: Sequence[tuple[int, Callable[[Any], Sequence[Tensor | None]]]]

    def run(self, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """The result, or NotImplemented if this call is not for this kernel."""
        if _mode.reference:
            return NotImplemented
        dtype, on_device = self.dtype, self.on_device
        for index in self.bare:
            tensor = inputs[index]
            if tensor is None or ((tensor.dtype is dtype or dtype is None) and on_device(tensor)):
                continue
            return NotImplemented
        for index, tensors_in in self.wrapped:
            for tensor in () if inputs[index] is None else tensors_in(inputs[index]):
                if tensor is None or (
                    (tensor.dtype is dtype or dtype is None) and on_device(tensor)
                ):
                    continue
                return NotImplemented
        if self.defaults:
            attrs = self.defaults | attrs
        if self.when and not self.when(*inputs, **attrs):
            return NotImplemented
        # Neither sees a native write. They are asked last, because asking takes the longest.
        if torch._C._is_any_autocast_enabled() or is_transformed():
            return NotImplemented
        return self.function(*inputs, **attrs)


class KernelFunction(torch.autograd.Function):
    """It skips what `apply` does in Python for `torch.func`, under which no kernel is chosen."""

    apply = vars(torch._C._FunctionBase)["apply"]


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse to record a native backward pass, which torch would take for a constant."""

    @wraps(backward)
    def checked(ctx: Any, *grads: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Unsupported(
                "the sequence kernels have no second derivatives: for create_graph=True, "
                "run the forward pass inside refluid.reference_mode()"
            )
        with plain_arithmetic():
            return backward(ctx, *grads)

    return checked


def higher_order_by(
    recompute: Callable[[Any], tuple[Callable[..., Tensor], Sequence[Any]]],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Where a native backward pass would be recorded, differentiate plain torch calls instead.

    `recompute(ctx)` gives a function and, in the order of `forward`, its first arguments.
    """

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(backward)
        def chosen(ctx: Any, grad: Tensor | None, *others: Tensor | None) -> Any:
            if grad is None or not torch.is_grad_enabled():
                with plain_arithmetic():
                    return backward(ctx, grad, *others)
            function, given = recompute(ctx)
            # Views keep the partial derivatives apart, where one input was made from another.
            inputs = [
                x.view_as(x) if needed else x for x, needed in zip(given, ctx.needs_input_grad)
            ]
            wanted = [x for x, needed in zip(inputs, ctx.needs_input_grad) if needed]
            with plain_arithmetic(), reference_mode():
                grads = iter(
                    torch.autograd.grad(function(*inputs), wanted, grad, create_graph=True)
                )
            return tuple(next(grads) if needed else None for needed in ctx.needs_input_grad)

        return chosen

    return decorate


def needs_grad(*tensors: Tensor | None) -> bool:
    """Whether autograd must record a call on these tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False
