"""The activations that matmuls and recurrences can apply."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from refluid.errors import EnforceNotMet

Activation = Literal["identity", "relu", "tanh", "sigmoid"]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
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


def gate_named(name: str) -> Callable[[Tensor], Tensor]:
    """The same, but a sigmoid levels off at 13 as in Fluid's recurrences. Only float64 shows it."""
    return _clamped_sigmoid if name == "sigmoid" else activation_named(name)


def _clamped_sigmoid(x: Tensor) -> Tensor:
    if x.dtype is torch.float64:
        x = x + (x.clamp(-40, 13) - x).detach()
    return x.sigmoid()
