"""Linear-chain conditional random fields: the cost of a path, and the best path."""

from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    padded,
    sequence_calls,
    share_sequences,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.matmul import PACK
from refluid.backends.cpu.reductions import sum_chains
from refluid.backends.cpu.updates import CHECK_IDS
from refluid.core.checks import check_size
from refluid.core.dispatch import first_order, needs_grad
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.losses.crf import crf_decoding, linear_chain_crf, linear_chain_crf_backward
from refluid.ops.losses.crf_paths import checked_labels, crf_loss, crf_shape, viterbi

_ODDS, _COST = NativeRoutine("crf.find_odds"), NativeRoutine("crf.cost")
_GRADIENT, _VITERBI = NativeRoutine("crf.gradient"), NativeRoutine("crf.viterbi")


class _Paths:
    """The calls that sum over a batch's paths. Its tensors or Refs are contiguous, and fit."""

    def __init__(
        self, recorder: Any, emission: Any, transition: Any, labels: Any, level: Level
    ) -> None:
        (rows, tags), self._recorder, self._level = emission.shape, recorder, level
        self._tags, self._ranges = tags, share_sequences(level, threads_for(4 * rows * tags * tags))
        odds, panels = recorder.empty((tags + 2) * tags + 1), recorder.empty(2, tags, padded(tags))
        moves, self._transposed = address(odds, 2 * tags), address(panels, tags * padded(tags))
        chain = (
            CHECK_IDS.call(address(labels), rows, tags, recorder.refused),
            _ODDS.call(tags, address(transition), address(odds), recorder.refused),
            PACK.call(address(panels), moves, tags, 1, tags, tags),
            PACK.call(self._transposed, moves, 1, tags, tags, tags),
        )
        recorder.launch([b"".join(chain)])
        self.costs, alphas = recorder.empty(level.count, 1), recorder.empty(2, rows, tags)
        self._common = tags, *map(address, (labels, odds, alphas)), address(alphas, rows * tags)
        rest = *self._common, *map(address, (panels, emission, transition, self.costs))
        self._chains = [_COST.call(level.address, *span, *rest) for span in self._ranges]

    def cost(self) -> Any:
        self._recorder.launch(self._chains, self._tags)
        return self.costs

    def gradients(self, grad: Any) -> tuple[Any, Any]:
        """Of the emission and the transition. The forward sums are cheap enough to find again."""
        recorder, level, tags, count = self._recorder, self._level, self._tags, len(self._ranges)
        d_emission, onward = recorder.empty(level.total, tags), recorder.empty(level.total, tags)
        d_transition, size = recorder.empty(tags + 2, tags), (tags + 2) * tags
        partials = recorder.empty(count, size)
        rest = *self._common, self._transposed, *map(address, (grad, d_emission, onward))
        chains = [
            first + _GRADIENT.call(level.address, *span, *rest, address(partials, part * size))
            for part, (first, span) in enumerate(zip(self._chains, self._ranges))
        ]
        recorder.launch(chains, tags * tags)
        recorder.launch(sum_chains(address(d_transition), address(partials), 1, count, size, 1))
        return d_emission, d_transition


@crf_loss.kernel("cpu", torch.float32, when=lambda *_, level: level.total, exempt=["Label"])
def _crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, *, level: Level) -> Tensor:
    labels = checked_labels(emission, transition, labels, level)
    recorder, emission, transition = Immediate(), emission.contiguous(), transition.contiguous()
    paths = _Paths(recorder, emission, transition, labels, level)
    if recorder.has_refused:
        return NotImplemented
    if needs_grad(emission, transition):
        # The labels may be a view of a fed array, which its owner is free to change.
        return _CrfLoss.apply(emission, transition, labels.clone(), level, paths)
    return paths.cost()


class _CrfLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emission: Tensor, transition: Tensor, labels: Tensor, level: Level, paths: _Paths
    ) -> Tensor:
        ctx.level = level
        ctx.save_for_backward(emission, transition, labels)
        return paths.cost()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        recorder, (emission, transition, labels) = Immediate(), ctx.saved_tensors
        paths = _Paths(recorder, emission, transition, labels, ctx.level)
        grads = paths.gradients(grad.contiguous())
        require(not recorder.has_refused, "the transition changed before the backward pass")
        return *grads, None, None, None


def _recorded(recorder: Recorder, emission: Ragged, transition: Any, label: Ragged) -> _Paths:
    level = emission.sequences
    rows = crf_shape(emission.rows, transition, level)[0]
    check_size("the labels", label.rows, rows)
    require(not label.lod or label.sequences == level, "Label and Emission differ in lengths")
    return _Paths(recorder, emission.rows, transition, label.rows, level)


def _is_ragged(emission: VarSpec, transition: VarSpec, label: VarSpec, *length: Any) -> bool:
    return label.dtype is VarType.INT64 and not any(length)


@linear_chain_crf.command(when=_is_ragged, exempt=["Label"])
def _cost_command(recorder: Recorder, emission: Ragged, transition: Ref, label: Ragged) -> Ref:
    return _recorded(recorder, emission, transition, label).cost()


@linear_chain_crf_backward.command(when=lambda grad, *rest: _is_ragged(*rest), exempt=["Label"])
def _gradient_command(
    recorder: Recorder, grad: Any, emission: Ragged, transition: Ref, label: Ragged
) -> tuple[Ref, Ref]:
    check_size("the gradient", grad, emission.sequences.count)
    return _recorded(recorder, emission, transition, label).gradients(grad)


@crf_decoding.command(when=lambda emission, transition, label, length: not (label or length))
def _viterbi_command(recorder: Recorder, emission: Ragged, transition: Ref) -> Ref:
    return _best_paths(recorder, emission.rows, transition, emission.sequences)


@viterbi.kernel("cpu", torch.float32)
def _viterbi(emission: Tensor, transition: Tensor, *, level: Level) -> Tensor:
    return _best_paths(Immediate(), emission.contiguous(), transition.contiguous(), level)


def _best_paths(recorder: Any, emission: Any, transition: Any, level: Level) -> Any:
    rows, tags = crf_shape(emission, transition, level)
    arrivals, path = recorder.empty(rows, tags), recorder.empty(rows, 1, dtype=torch.int64)
    places = map(address, (emission, transition, arrivals, path))
    recorder.launch(sequence_calls(_VITERBI, level, 2 * tags * tags, tags, *places), tags)
    return path
