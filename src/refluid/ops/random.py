"""Random tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.ir import VarType
from refluid.ops.checks import integers
from refluid.ops.creation import of_given_shape
from refluid.ops.registry import operator
from refluid.ops.values import TORCH_DTYPES

_drawn = operator(
    "ShapeTensor, ShapeTensorList -> Out", infer=of_given_shape, no_grad=True, random=True
)


def generator(seed: int) -> torch.Generator | None:
    """A generator that repeats itself for a seed, or torch's own for 0."""
    return torch.Generator().manual_seed(seed) if seed else None


@_drawn
def uniform_random(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    *,
    shape: Sequence[int] = (),
    dtype: VarType = VarType.FP32,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    device: torch.device,
) -> Tensor:
    """Values from `min` to `max`. The first `diag_num` of every `diag_step + 1` are `diag_val`."""
    out = torch.empty(integers(shape, shape_tensor, shape_parts), dtype=TORCH_DTYPES[dtype])
    out.uniform_(min, max, generator=generator(seed))
    out.view(-1)[torch.arange(diag_num) * (diag_step + 1)] = diag_val
    return out.to(device)


@_drawn
def gaussian_random(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    *,
    shape: Sequence[int] = (),
    dtype: VarType = VarType.FP32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    device: torch.device,
) -> Tensor:
    out = torch.empty(integers(shape, shape_tensor, shape_parts), dtype=TORCH_DTYPES[dtype])
    return out.normal_(mean, std, generator=generator(seed)).to(device)
