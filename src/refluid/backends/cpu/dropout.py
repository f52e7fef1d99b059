"""Dropout's mask, from a quarter as many random draws."""

import math

import torch
from torch import Tensor

from refluid.core.forking import default_generator
from refluid.ops.random.dropout import dropout_mask

_FEWEST_VALUES = 4096


@dropout_mask.kernel("cpu", torch.float32, when=lambda x, **_: x.numel() >= _FEWEST_VALUES)
@default_generator()
def _dropout_mask(x: Tensor, *, probability: float) -> Tensor:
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
