"""Linear-chain conditional random fields: the cost of a path, and the best path."""

from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    launch,
    launch_sequences,
    share_sequences,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import multiply, pack_matrices
from refluid.core.dispatch import first_order, needs_grad
from refluid.core.values import Ragged
from refluid.ir import Level
from refluid.ops.losses.crf import crf_decoding
from refluid.ops.losses.crf_paths import checked_labels, crf_loss, crf_shape, viterbi

_COST, _GRADIENT, _VITERBI = (
    NativeRoutine("crf.cost"),
    NativeRoutine("crf.gradient"),
    NativeRoutine("crf.viterbi"),
)
# Native code multiplies probabilities. While no two transitions differ by more than this, a path
# that underflows float32 can never matter again. Otherwise the reference adds logarithms.
_WIDEST_SPREAD = 32.0


@crf_loss.kernel("cpu", torch.float32, when=lambda *_, level: level.total, exempt=["Label"])
def _crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, *, level: Level) -> Tensor:
    labels = checked_labels(emission, transition, labels, level)
    low, high = map(float, transition.detach().aminmax())
    if not high - low <= _WIDEST_SPREAD:
        return NotImplemented
    if needs_grad(emission, transition):
        return _CrfLoss.apply(emission, transition, labels, level, high)
    return _costs(emission, transition, labels, level, high)[0]


@viterbi.kernel("cpu", torch.float32)
def _viterbi(emission: Tensor, transition: Tensor, *, level: Level) -> Tensor:
    rows, tags = crf_shape(emission, transition, level)
    path = emission.new_empty(rows, 1, dtype=torch.int64)
    tensors = emission.contiguous(), transition.contiguous(), emission.new_empty(rows, tags), path
    launch_sequences(_VITERBI, level, 2 * tags * tags, tags, *map(address, tensors))
    return path


@crf_decoding.command(when=lambda emission, transition, label, length: not (label or length))
def _viterbi_command(recorder: Recorder, emission: Ragged, transition: Any) -> Ref:
    level = emission.sequences
    rows, tags = crf_shape(emission.rows, transition, level)
    scores, path = recorder.empty(rows, tags), recorder.empty(rows, 1, dtype=torch.int64)
    rest = tags, *map(address, (emission.rows, transition, scores, path))
    spans = share_sequences(level, threads_for(2 * rows * tags * tags))
    recorder.launch([_VITERBI.call(level.address, *span, *rest) for span in spans], tags)
    return path


def _costs(
    emission: Tensor, transition: Tensor, labels: Tensor, level: Level, shift: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    emission, transition = emission.contiguous(), transition.contiguous()
    tags = emission.shape[1]
    odds = (transition - shift).exp_()
    alphas, chances = torch.empty_like(emission), torch.empty_like(emission)
    costs = emission.new_empty(level.count, 1)
    tensors = labels, odds, pack_matrices([odds[2:]]), alphas, chances, emission, transition
    launch_sequences(
        _COST, level, 4 * tags * tags, tags, *map(address, tensors), shift, address(costs)
    )
    return costs, odds, alphas, chances


class _CrfLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emission: Tensor, transition: Tensor, labels: Tensor, level: Level, shift: float
    ) -> Tensor:
        costs, *kept = _costs(emission, transition, labels, level, shift)
        ctx.level = level
        # The labels may be a view of a fed array, which its owner is free to change.
        ctx.save_for_backward(labels.clone(), *kept)
        return costs

    @staticmethod
    @first_order
    def backward(ctx: Any, d_costs: Tensor) -> tuple[Tensor | None, ...]:
        labels, odds, alphas, chances = ctx.saved_tensors
        rows, tags = alphas.shape
        ranges = share_sequences(ctx.level, threads_for(4 * rows * tags * tags))
        d_emission, onward = torch.empty_like(alphas), torch.empty_like(alphas)
        partials = odds.new_zeros(len(ranges), tags + 2, tags)
        given = labels, odds, pack_matrices([odds[2:].t()]), alphas, chances, d_costs.contiguous()
        offsets = ctx.level.address
        chains = [
            _GRADIENT.call(offsets, *span, tags, *map(address, (*given, d_emission, part, onward)))
            for span, part in zip(ranges, partials)
        ]
        launch(chains, tags)
        d_transition = partials.sum(0)
        d_transition[2:].addcmul_(odds[2:], multiply(alphas.t(), onward))
        return d_emission, d_transition, None, None, None
