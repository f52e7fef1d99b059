"""Linear-chain conditional random fields: the cost of a path, and the best path."""

from typing import Any

import torch
from torch import Tensor

from refluid.backends.cuda.launch import TritonKernel, block_size, cdiv, offsets_on
from refluid.backends.cuda.self_check import Call, Sampler, checked_kernel
from refluid.core.dispatch import first_order
from refluid.ir import Level
from refluid.ops.losses.crf_paths import checked_labels, crf_loss, crf_shape, viterbi

_LOSS, _VITERBI = TritonKernel("crf.loss"), TritonKernel("crf.viterbi")
_EMISSION_GRADIENT = TritonKernel("crf.emission_gradient")
_TRANSITION_GRADIENT = TritonKernel("crf.transition_gradient")
_LARGEST_TILE = 64
# Enough programs to fill a card. Each has a partial sum of its tile of the transitions.
_PROGRAMS = 256


def _tile(tags: int) -> dict[str, int]:
    tile = block_size(tags, _LARGEST_TILE, least=16)
    return {"TILE": tile, "num_warps": cdiv(tile * tile, 512)}


def _key(emission: Tensor, transition: Tensor, *_: Tensor, level: Level) -> int:
    return _tile(crf_shape(emission, transition, level)[1])["TILE"]


def _sample(sampler: Sampler, emission: Tensor, _: Tensor, *labels: Tensor, level: Level) -> Call:
    level, tags = sampler.level(), min(emission.shape[1], 2 * _LARGEST_TILE + 1)
    scores = sampler.tensor(level.total, tags, scale=2), sampler.tensor(tags + 2, tags, scale=2)
    return (*scores, *(sampler.ids(level.total, tags) for _ in labels)), {"level": level}


@checked_kernel(
    crf_loss, when=lambda *_, level: level.total, key=_key, sample=_sample, exempt=["Label"]
)
def _crf_loss(emission: Tensor, transition: Tensor, labels: Tensor, *, level: Level) -> Tensor:
    labels = checked_labels(emission, transition, labels, level)
    return _CrfLoss.apply(emission, transition, labels, level)


@checked_kernel(viterbi, when=lambda *_, level: level.total, key=_key, sample=_sample)
def _viterbi(emission: Tensor, transition: Tensor, *, level: Level) -> Tensor:
    rows, tags = emission.shape
    scores, path = emission.new_empty(rows, tags), emission.new_empty(rows, 1, dtype=torch.int64)
    given = emission.contiguous(), transition.contiguous(), offsets_on(level, emission.device)
    _VITERBI((level.count,), *given, scores, path, tags, **_tile(tags))
    return path


class _CrfLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emission: Tensor, transition: Tensor, labels: Tensor, level: Level
    ) -> Tensor:
        (rows, tags), count = emission.shape, level.count
        arriving, scores = emission.new_empty(rows, tags), emission.new_empty(rows, tags)
        shifts, endings = emission.new_empty(rows), emission.new_empty(count)
        losses, offsets = emission.new_empty(count, 1), offsets_on(level, emission.device)
        kept = transition.contiguous(), labels, offsets, arriving, scores, shifts, endings
        _LOSS((count,), emission.contiguous(), *kept, losses, tags, **_tile(tags))
        ctx.save_for_backward(*kept)
        return losses

    @staticmethod
    @first_order
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        *kept, endings = ctx.saved_tensors
        scores = kept[4]
        count, tags, tile = len(endings), scores.shape[1], _tile(scores.shape[1])
        given = d_losses.contiguous(), *kept
        marginals, d_emission = torch.empty_like(scores), torch.empty_like(scores)
        _EMISSION_GRADIENT((count,), *given, endings, marginals, d_emission, tags, **tile)
        tiles = cdiv(tags, tile["TILE"])
        shares = min(count, cdiv(_PROGRAMS, tiles * tiles))
        partials = scores.new_empty(shares, tags + 2, tags)
        _TRANSITION_GRADIENT(
            (shares, tiles, tiles), *given, marginals, d_emission, partials, count, tags, **tile
        )
        return d_emission, partials.sum(0), None, None
