"""Label smoothing and position encoding."""

import torch
from torch import Tensor

from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import product, sizes_fit
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import VarSpec


def _label_smooth_shape(x: VarSpec, prior: VarSpec | None) -> VarSpec:
    fits = prior is None or sizes_fit(product(prior.shape), x.shape[-1])
    require(fits, f"PriorDist must hold {x.shape[-1]} values, one a class")
    return floats(x)


@operator("X, PriorDist -> Out", infer=_label_smooth_shape, lod_from="X", no_grad=["PriorDist"])
def label_smooth(x: Tensor, prior: Tensor | None, *, epsilon: float = 0.0) -> Tensor:
    """Give the fraction `epsilon` of each distribution to the prior, by default a uniform one."""
    smoothing = epsilon / x.shape[-1] if prior is None else epsilon * prior.reshape(x.shape[-1])
    return (x * (1 - epsilon)).add_(smoothing)


def _add_position_encoding_shape(x: VarSpec) -> VarSpec:
    require(floats(x).shape[-1] < 0 or x.shape[-1] % 2 == 0, "the last axis must have an even size")
    return x


@operator("X -> Out", infer=_add_position_encoding_shape, lod_from="X")
def add_position_encoding(x: Ragged, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """alpha * x, plus beta times the sines and then the cosines of each step's position."""
    rows = x.rows
    require(rows.ndim == (2 if x.lod else 3), "X must be sequences of rows, or have three axes")
    half = rows.shape[-1] // 2
    steps = torch.arange(x.sequences.longest if x.lod else rows.shape[1], device=rows.device)
    exponents = torch.linspace(
        0 if half > 1 else 1, 1, half, dtype=torch.float64, device=rows.device
    )
    angles = steps[:, None] / 10000**exponents
    signal = torch.cat([angles.sin(), angles.cos()], 1).mul_(beta).to(rows.dtype)
    if x.lod:
        signal = signal[level_array(x.sequences, "positions", rows.device)]
    return signal.add(rows, alpha=alpha)
