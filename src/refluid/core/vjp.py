"""Between torch's tape and `vjp` rules, in both directions."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.dispatch import needs_grad
from refluid.core.interpreter import interpreting
from refluid.core.primitive import Primitive
from refluid.core.signatures import apply_rule


class _Differentiable(NamedTuple):
    kernel: Callable[..., Tensor]
    rule: Callable[..., Any]
    saved: Sequence[int]


def differentiated_by_vjp(
    op: Primitive,
) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """For a kernel from bare tensors to one tensor, which declines only through its `when`."""
    rule = op.vjp_rule
    assert rule is not None, f"{op.name} has no vjp rule"
    saved = residual_positions(op)

    def wrap(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
        differentiable = _Differentiable(kernel, rule, saved)

        @wraps(kernel)
        def recorded(*inputs: Tensor | None, **attrs: Any) -> Tensor:
            if needs_grad(*inputs):
                return _ByVjp.apply(differentiable, attrs, *inputs)
            return kernel(*inputs, **attrs)

        return recorded

    return wrap


def recomputed_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor
) -> list[Tensor]:
    """For the reference of a backward operator: run the forward one again, on the tape."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        out = function(*leaves)
    return list(torch.autograd.grad(out, leaves, grad, materialize_grads=True))


@cache
def residual_positions(op: Primitive) -> list[int]:
    """What its rule takes after `grad`, as positions among the inputs, which the output follows."""
    assert op.vjp_rule is not None
    names = [*_positional(op.reference), "out"]
    return [names.index(name) for name in _positional(op.vjp_rule)[1:]]


def _positional(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def _evaluate(op: Primitive, values: Sequence[Any], attrs: dict[str, Any], *_naming: Any) -> Any:
    return op(*values, *[None] * (len(op.inputs) - len(values)), **attrs)


class _ByVjp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Differentiable, attrs: dict[str, Any], *inputs: Any) -> Tensor:
        values = *inputs, call.kernel(*inputs, **attrs)
        ctx.rule, ctx.attrs = call.rule, attrs
        if call.saved:
            ctx.save_for_backward(*[values[index] for index in call.saved])
        return values[-1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with interpreting(_evaluate):
            grads = apply_rule(ctx.rule, (grad, *ctx.saved_tensors), ctx.attrs)
        return (None, None, *grads) if type(grads) is tuple else (None, None, grads)
