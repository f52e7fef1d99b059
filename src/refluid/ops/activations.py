"""Functions of each value on its own."""

import torch
from torch import Tensor

from refluid.ops.registry import operator
from refluid.ops.rules import like_input

_pointwise = operator("X -> Out", infer=like_input, lod_from="X")


@_pointwise
def relu(x: Tensor) -> Tensor:
    return torch.relu(x)


@_pointwise
def sigmoid(x: Tensor) -> Tensor:
    return torch.sigmoid(x)


@_pointwise
def tanh(x: Tensor) -> Tensor:
    return torch.tanh(x)
