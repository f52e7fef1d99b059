"""Pooling, expansion and softmax over each sequence. Sums are in a fixed order."""

import math
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cuda.launch import Grid, TritonKernel, block_size, cdiv, offsets_on
from refluid.backends.cuda.self_check import Call, Sampler, checked_kernel
from refluid.core.dispatch import higher_order_by
from refluid.core.values import Ragged
from refluid.ir import Level, LoD
from refluid.ops.sequence.reductions import sequence_pool
from refluid.ops.sequence.segments import segment_repeat, segment_softmax, segment_sum

_POOL, _UNPOOL = TritonKernel("sequences.pool"), TritonKernel("sequences.unpool")
_SOFTMAX = TritonKernel("sequences.softmax")
_SOFTMAX_BACKWARD = TritonKernel("sequences.softmax_backward")
_SOFTMAX_ROWS = 128
_MOST_COLUMNS = 64
_MOST_SPLITS = 16


def row_width(rows: Tensor) -> int:
    return math.prod(rows.shape[1:])


def tile_of(width: int) -> dict[str, int]:
    columns = block_size(width, _MOST_COLUMNS, least=8)
    return {"ROWS": 1024 // columns, "COLUMNS": columns}


def tile_key(rows: Tensor) -> int:
    return tile_of(row_width(rows))["COLUMNS"]


def fits_grid(rows: Tensor) -> bool:
    """It has numbers, and the grid can count its tiles and an int32 its steps."""
    return 0 < row_width(rows) <= 65535 * _MOST_COLUMNS and 0 < len(rows) < 2**30


def split_grid(level: Level, width: int) -> Grid:
    """Sequences, tiles of columns, and the shares of each sequence's rows."""
    tile = tile_of(width)
    splits = min(cdiv(level.longest, tile["ROWS"]), _MOST_SPLITS)
    return level.count, cdiv(width, tile["COLUMNS"]), splits


def sample_width(like: Tensor) -> int:
    """A small width with the same tile."""
    return min(row_width(like), _MOST_COLUMNS + 1)


def sample_rows(sampler: Sampler, like: Tensor) -> tuple[Tensor, Level]:
    """Sequences with the tile of `like`, of which one needs several."""
    width = sample_width(like)
    level = sampler.level(tile_of(width)["ROWS"] + 3)
    return sampler.tensor(level.total, width), level


def pool(rows: Tensor, level: Level, mode: str, empty: float = 0.0) -> Tensor:
    return _Pool.apply(rows, level, mode, empty)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, level: Level, mode: str, empty: float) -> Tensor:
        width, offsets = row_width(rows), offsets_on(level, rows.device)
        out = rows.new_empty(level.count, *rows.shape[1:])
        places = torch.empty_like(out, dtype=torch.int64) if mode == "MAX" else offsets
        tensors = rows.contiguous(), offsets, out, places
        _POOL(split_grid(level, width)[:2], *tensors, width, empty, MODE=mode, **tile_of(width))
        ctx.rest = level, mode, places
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Unpool.apply(grad, *ctx.rest), None, None, None


class _Unpool(torch.autograd.Function):
    """Each of the two is the other's gradient, so they have derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, pooled: Tensor, level: Level, mode: str, places: Tensor | None) -> Tensor:
        width, offsets = row_width(pooled), offsets_on(level, pooled.device)
        out = pooled.new_empty(level.total, *pooled.shape[1:])
        tensors = pooled.contiguous(), offsets, out, offsets if places is None else places
        _UNPOOL(split_grid(level, width), *tensors, width, MODE=mode, **tile_of(width))
        ctx.rest = level, mode, places
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        level, mode, places = ctx.rest
        if mode == "MAX":
            return grad.gather(0, places.clamp(min=0)).masked_fill(places < 0, 0), None, None, None
        return pool(grad, level, mode), None, None, None


def _pool_sample(sampler: Sampler, x: Ragged, **attrs: Any) -> Call:
    rows, level = sample_rows(sampler, x.rows)
    return (Ragged(rows, LoD([level])),), attrs | {"pad_value": 0.5}


@checked_kernel(
    sequence_pool,
    when=lambda x, **_: fits_grid(x.rows),
    key=lambda x, *, pooltype, pad_value: (tile_key(x.rows), pooltype),
    sample=_pool_sample,
)
def _sequence_pool(x: Ragged, *, pooltype: str, pad_value: float) -> Ragged:
    return Ragged(pool(x.rows, x.sequences, pooltype, float(pad_value)), x.lod.outer)


def _sum_sample(sampler: Sampler, matrix: Tensor, **_: Any) -> Call:
    rows, level = sample_rows(sampler, matrix)
    return (rows,), {"level": level}


@checked_kernel(
    segment_sum,
    when=lambda matrix, *, level: matrix.shape[:-1] == (level.total,) and fits_grid(matrix),
    key=lambda matrix, *, level: tile_key(matrix),
    sample=_sum_sample,
)
def _segment_sum(matrix: Tensor, *, level: Level) -> Tensor:
    return pool(matrix, level, "SUM")


def _repeat_sample(sampler: Sampler, like: Tensor, **_: Any) -> Call:
    rows, level = sample_rows(sampler, like)
    return (rows[: level.count],), {"level": level}


@checked_kernel(
    segment_repeat,
    when=lambda rows, *, level: len(rows) == level.count and level.total and fits_grid(rows),
    key=lambda rows, *, level: tile_key(rows),
    sample=_repeat_sample,
)
def _segment_repeat(rows: Tensor, *, level: Level) -> Tensor:
    return _Unpool.apply(rows, level, "SUM", None)


def _softmax_sample(sampler: Sampler, *_inputs: Any, **_: Any) -> Call:
    level = sampler.level(2 * _SOFTMAX_ROWS + 3)
    return (sampler.tensor(level.total, 1, scale=4),), {"level": level}


@checked_kernel(
    segment_softmax,
    when=lambda scores, *, level: len(scores) == scores.numel() == level.total > 0,
    key=lambda scores, *, level: (),
    sample=_softmax_sample,
)
def _segment_softmax(scores: Tensor, *, level: Level) -> Tensor:
    return _Softmax.apply(scores, level)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, level: Level) -> Tensor:
        out, offsets = scores.new_empty(scores.shape), offsets_on(level, scores.device)
        _SOFTMAX((level.count,), scores.contiguous(), offsets, out, ROWS=_SOFTMAX_ROWS)
        ctx.level = level
        ctx.save_for_backward(scores, out)
        return out

    @staticmethod
    @higher_order_by(lambda ctx: (_softmax_reference, (ctx.saved_tensors[0], ctx.level)))
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        out = ctx.saved_tensors[1]
        d_scores, offsets = torch.empty_like(out), offsets_on(ctx.level, out.device)
        tensors = grad.contiguous(), out, offsets, d_scores
        _SOFTMAX_BACKWARD((ctx.level.count,), *tensors, ROWS=_SOFTMAX_ROWS)
        return d_scores, None


def _softmax_reference(scores: Tensor, level: Level) -> Tensor:
    return segment_softmax.reference(scores, level=level)
