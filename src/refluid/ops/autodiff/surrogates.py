"""For the few operators whose gradient in Fluid is not the derivative of their value."""

from torch import Tensor


def with_gradient_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """`value`, differentiated as `surrogate`. Adding their difference would fail on infinities."""
    result = surrogate.clone()
    result.detach().copy_(value.detach())
    return result
