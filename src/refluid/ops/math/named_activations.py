"""The activations that matmuls and recurrences can apply."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from refluid.core.formulas.expressions import Expr
from refluid.core.formulas.functions import FUNCTIONS
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input
from refluid.errors import EnforceNotMet

Activation = Literal["identity", "relu", "tanh", "sigmoid"]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
# From the gradient of the output, and the output.
DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, out: torch.ops.aten.threshold_backward.default(grad, out, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
}
# Only a matmul applies these. Their derivatives need their inputs, not their outputs.
GELUS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
}


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    if name not in ACTIVATIONS:
        raise EnforceNotMet(f"the activation {name!r} is not one of {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]


@operator("Grad, Out -> X", infer=like_input, lod_from="Grad", tags={Tag.FRESH}, internal=True)
def activation_grad(grad: Tensor, out: Tensor, *, activation: str) -> Tensor:
    return DERIVATIVES[activation](grad, out)


@activation_grad.formula
def _activation_grad_formula(grad: Expr, out: Expr, *, activation: str) -> Expr | None:
    derivative = FUNCTIONS[activation].vjp
    return derivative(grad, out, None) if derivative else None


def gate_named(name: str) -> Callable[[Tensor], Tensor]:
    """The same, but a sigmoid levels off at 13 as in Fluid's recurrences. Only float64 shows it."""
    return _clamped_sigmoid if name == "sigmoid" else activation_named(name)


def _clamped_sigmoid(x: Tensor) -> Tensor:
    if x.dtype is torch.float64:
        x = x + (x.clamp(-40, 13) - x).detach()
    return x.sigmoid()
