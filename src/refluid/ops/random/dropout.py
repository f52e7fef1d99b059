"""Dropout."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec
from refluid.kernels import default_generator, minstd, supports_kernel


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
        mask = _random_mask(x, dropout_prob)
    return x * (mask.mul_(1 / keep_prob) if upscale else mask)


@lru_cache(maxsize=16)
def _seeded_mask(seed: int, probability: float, count: int) -> np.ndarray:
    """A seed gives the same mask at every step, and a shorter mask is the start of a longer one."""
    return (minstd.uniform(seed, count, np.float32) >= probability).view(np.uint8)


@default_generator()
def _random_mask(x: Tensor, probability: float) -> Tensor:
    if not supports_kernel(x) or x.numel() < 4096:
        precision = torch.float64 if x.is_cpu else torch.float32
        return (torch.rand(x.shape, dtype=precision, device=x.device) >= probability).to(x.dtype)
    if probability <= 0.5:
        return _bernoulli_mask(x.numel(), probability).view(x.shape)
    return 1 - _bernoulli_mask(x.numel(), 1 - probability).view(x.shape)


def _bernoulli_mask(count: int, probability: float) -> Tensor:
    """Ones, each of which is zero with a probability of at most a half."""
    # The CPU's generator is the cost, so each of its 64-bit draws decides four values.
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    steps, rest = divmod(probability * 2**16, 1)
    mask = words.view(torch.int16)[:count].float().ge_(steps - 2**15)
    # That rounds the probability down. A Poisson process over the positions makes up the rest.
    rate = torch.tensor(-count * math.log1p(-rest / (2**16 - steps)), dtype=torch.float64)
    return mask.index_fill_(0, torch.randint(count, [int(torch.poisson(rate))]), 0)
