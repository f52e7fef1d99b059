"""Dropout's factors, and its mask from a quarter as many random draws."""

import math
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, threads_for
from refluid.core.forking import default_generator
from refluid.ops.random.dropout import dropout_factors, dropout_mask
from refluid.ops.random.splitmix import threshold

_FACTORS = NativeRoutine("dropout.factors")
_FEWEST_VALUES = 4096
_WORK_PER_VALUE = 16


@dropout_factors.command(exempt=["Seed"], strided=True)
def _factors(
    recorder: Any, x: Any, seed: Any, *, stream: int, probability: float, kept: float
) -> Any:
    out = recorder.empty(*x.shape)
    rest = address(out), address(seed), stream, threshold(probability), kept
    spans = even_spans(out.numel(), threads_for(out.numel() * _WORK_PER_VALUE))
    recorder.launch([_FACTORS.call(*span, *rest) for span in spans])
    return out


@dropout_factors.kernel("cpu", torch.float32, exempt=["Seed"])
def _run_factors(x: Tensor, seed: Tensor, **attrs: Any) -> Tensor:
    return _factors(Immediate(), x, seed, **attrs)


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
