"""Dropout."""

from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec
from refluid.kernels import minstd
from refluid.ops.registry import operator


def _checked(x: VarSpec, *, dropout_prob: float) -> VarSpec:
    if not 0 <= dropout_prob <= 1:
        raise EnforceNotMet(f"dropout_prob must be from 0 to 1, not {dropout_prob:g}")
    return x


@operator(
    "X, Seed -> Out", infer=_checked, lod_from="X", scratch=["Mask"], no_grad=["Seed"], random=True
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
    upscale, kept_share = dropout_implementation == "upscale_in_train", 1 - dropout_prob
    if dropout_prob == 0 or (is_test and upscale):
        return x
    if is_test or dropout_prob == 1:
        return x * kept_share
    if fix_seed or seed_tensor is not None:
        seed = seed if seed_tensor is None else int(seed_tensor)
        kept = _seeded_mask(seed, dropout_prob, 1 << (x.numel() - 1).bit_length())
        mask = torch.from_numpy(kept[: x.numel()]).view(x.shape).to(x)
    else:
        mask = _fresh_mask(x, dropout_prob)
    return x * (mask.mul_(1 / kept_share) if upscale else mask)


@lru_cache(maxsize=16)
def _seeded_mask(seed: int, probability: float, count: int) -> np.ndarray:
    """A seed gives the same mask at every step, and a shorter mask is the start of a longer one."""
    return (minstd.uniform(seed, count, np.float32) >= probability).view(np.uint8)


def _fresh_mask(x: Tensor, probability: float) -> Tensor:
    count = x.numel()
    if not x.is_cpu or count < 4096:
        return torch.rand(x.shape, device=x.device).ge_(probability).to(x.dtype)
    # The CPU's generator is the cost, so each of its 64-bit draws decides four values.
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[:count].view(x.shape).float()
    return draws.ge_(round(probability * 2**16) - 2**15).to(x.dtype)
