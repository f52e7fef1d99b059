"""Dropout."""

from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.forking import default_generator
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec, VarType
from refluid.ops.random import minstd, splitmix


def _dropout_shape(x: VarSpec, *, dropout_prob: float) -> VarSpec:
    if not 0 <= dropout_prob <= 1:
        raise EnforceNotMet(f"dropout_prob must be from 0 to 1, not {dropout_prob:g}")
    return x


@operator(
    "X, Seed -> Out",
    infer=_dropout_shape,
    lod_from="X",
    scratch=["Mask"],
    no_grad=["Seed"],
    tags={Tag.RANDOM},
)
def dropout(
    x: Tensor,
    seed_tensor: Tensor | None,
    *,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
) -> Tensor:
    """Zero values at random, and keep the mean by scaling either in training or in testing."""
    upscale, keep_prob = dropout_implementation == "upscale_in_train", 1 - dropout_prob
    if dropout_prob == 0 or (is_test and upscale):
        return x
    if is_test or dropout_prob == 1:
        return x * keep_prob
    if fix_seed or seed_tensor is not None:
        seed = seed if seed_tensor is None else int(seed_tensor)
        kept = _seeded_mask(seed, dropout_prob, 1 << (x.numel() - 1).bit_length())
        mask = torch.from_numpy(kept[: x.numel()]).view(x.shape).to(x)
    else:
        mask = dropout_mask(x, probability=dropout_prob)
    return x * (mask.mul_(1 / keep_prob) if upscale else mask)


@lru_cache(maxsize=16)
def _seeded_mask(seed: int, probability: float, count: int) -> np.ndarray:
    """A seed gives the same mask at every step, and a shorter mask is the start of a longer one."""
    return (minstd.uniform(seed, count, np.float32) >= probability).view(np.uint8)


@operator("X -> Mask", infer=like_input, no_grad=True, tags={Tag.RANDOM}, internal=True)
def dropout_mask(x: Tensor, *, probability: float) -> Tensor:
    """Ones like X, each of which is zero with this probability."""
    precision = torch.float64 if x.is_cpu else torch.float32
    with default_generator():
        return (torch.rand(x.shape, dtype=precision, device=x.device) >= probability).to(x.dtype)


@operator("-> Seed", infer=lambda: VarSpec((1,), VarType.INT64), tags={Tag.RANDOM}, internal=True)
def draw_seed() -> Tensor:
    with default_generator():
        return torch.empty(1, dtype=torch.int64).random_()


@operator(
    "X, Seed -> Out",
    infer=like_input,
    shape_only=["X"],
    no_grad=True,
    tags={Tag.FRESH},
    internal=True,
)
def dropout_factors(
    x: Tensor, seed: Tensor, *, stream: int, probability: float, kept: float
) -> Tensor:
    """Like X, and each is 0 with this probability or else `kept`, by a hash of its position."""
    key = splitmix.mix(np.array([stream], np.uint64) ^ np.uint64(seed.item()))
    draws = splitmix.mix(np.arange(x.numel(), dtype=np.uint64) * np.uint64(splitmix.GAMMA) ^ key)
    keeps = torch.from_numpy(draws >> np.uint64(11) >= splitmix.threshold(probability))
    return keeps.view(x.shape).to(x.dtype) * kept


@operator(
    "X -> Out",
    infer=lambda x, *, width: VarSpec((*x.shape[:-1], width), VarType.FP32),
    lod_from="X",
    shape_only=["X"],
    no_grad=True,
    internal=True,
)
def ones_beside(x: Tensor, *, width: int) -> Tensor:
    """A row of ones for each row of X, which a dropout turns into its factors."""
    return x.new_ones((), dtype=torch.float32).expand(*x.shape[:-1], width)
