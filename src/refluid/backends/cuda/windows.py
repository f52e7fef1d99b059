"""Convolution over sequences, and the expansion of whole sequences."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cuda.launch import TritonKernel, offsets_on
from refluid.backends.cuda.self_check import Call, Sampler, checked_kernel
from refluid.backends.cuda.sequences import (
    fits_grid,
    row_width,
    sample_rows,
    split_grid,
    tile_key,
    tile_of,
)
from refluid.core.transfers import level_array
from refluid.core.values import Ragged
from refluid.ir import Level, LoD
from refluid.ops.math.linear import linear
from refluid.ops.math.named_activations import ACTIVATIONS
from refluid.ops.sequence.layout import sequence_expand
from refluid.ops.sequence.reductions import sequence_pool
from refluid.ops.sequence.windows import sequence_conv, sequence_conv_max

_UNFOLD, _REPEAT = TritonKernel("windows.unfold"), TritonKernel("windows.repeat")


class _Copy(NamedTuple):
    """A kernel that copies rows, with its arguments after the offsets."""

    kernel: TritonKernel
    level: Level
    arguments: tuple[Any, ...]
    rows_shape: tuple[int, ...]
    copies_shape: tuple[int, ...]


class _Copied(torch.autograd.Function):
    """The gradient of a copy is its transpose and the reverse, to any order."""

    @staticmethod
    def forward(ctx: Any, given: Tensor, copy: _Copy, transposed: bool) -> Tensor:
        out = given.new_empty(copy.rows_shape if transposed else copy.copies_shape)
        rows, copies = (out, given.contiguous()) if transposed else (given.contiguous(), out)
        width, offsets = row_width(rows), offsets_on(copy.level, out.device)
        arguments = rows, copies, offsets, *copy.arguments
        copy.kernel(
            split_grid(copy.level, width), *arguments, TRANSPOSED=transposed, **tile_of(width)
        )
        ctx.gradient = copy, not transposed
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Copied.apply(grad, *ctx.gradient), None, None


def _is_matrix(x: Ragged) -> bool:
    return x.rows.shape[1:-1] in ((), (1,)) and x.rows.ndim > 1 and fits_grid(x.rows)


def _pads_with_zeros(x: Ragged, *_: Any, padding_trainable: bool, **attrs: int) -> bool:
    return not padding_trainable and attrs["context_length"] > 0 and _is_matrix(x)


def _tile_of_rows(x: Ragged, *_: Any, **_attrs: Any) -> Hashable:
    return tile_key(x.rows)


def _conv_sample(sampler: Sampler, x: Ragged, *_: Any, **attrs: Any) -> Call:
    rows, level = sample_rows(sampler, x.rows)
    inputs = Ragged(rows, LoD([level])), None, sampler.tensor(4 * rows.shape[1], 3)
    return inputs, attrs | {"context_length": 4, "context_start": -1}


@checked_kernel(sequence_conv, when=_pads_with_zeros, key=_tile_of_rows, sample=_conv_sample)
def _sequence_conv(
    x: Ragged,
    _: Tensor | None,
    weight: Tensor,
    *,
    context_length: int,
    context_start: int,
    **__: Any,
) -> Tensor:
    level, width = x.sequences, x.rows.shape[-1]
    shapes = x.rows.shape, (level.total, context_length * width)
    copy = _Copy(_UNFOLD, level, (width, context_start, context_length), *shapes)
    return linear(_Copied.apply(x.rows, copy, False), weight, None)


@sequence_conv_max.kernel("cuda", torch.float32, when=lambda x, *_, **__: _is_matrix(x))
def _sequence_conv_max(
    x: Ragged,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: str,
    pad_value: float,
    **window: int,
) -> Ragged:
    """The two kernels in turn. The reference would upload the rows of every window."""
    attrs: dict[str, Any] = window
    convolved = Ragged(sequence_conv(x, None, weight, **attrs), x.lod)
    peaks, outer = sequence_pool(convolved, pooltype="MAX")
    pooled = ACTIVATIONS[activation](peaks if bias is None else peaks + bias)
    if not x.sequences.lengths.all():
        empty = level_array(x.sequences, "lengths", pooled.device) == 0
        pooled = pooled.masked_fill(empty[:, None], pad_value)
    return Ragged(pooled, outer)


def _repeats_sequences(x: Ragged, y: Ragged, *, ref_level: int) -> bool:
    """Without a LoD the reference takes `segment_repeat`, and it explains what does not fit."""
    valid = len(x.lod) == 1 and y.lod and -1 <= ref_level < len(y.lod)
    return bool(valid) and x.lod[0].count == y.lod[ref_level].count and fits_grid(x.rows)


def _expand_sample(sampler: Sampler, x: Ragged, *_: Any, **__: Any) -> Call:
    rows, level = sample_rows(sampler, x.rows)
    repeats = Level.from_lengths([3, 2, 2, 0, 1])
    return (Ragged(rows, LoD([level])), Ragged(None, LoD([repeats]))), {"ref_level": 0}


@checked_kernel(
    sequence_expand, when=_repeats_sequences, key=_tile_of_rows, sample=_expand_sample, exempt=["Y"]
)
def _sequence_expand(x: Ragged, y: Ragged, *, ref_level: int) -> Ragged:
    level, repeats, rows = x.sequences, y.lod[ref_level], x.rows
    spans = Level.from_lengths(level.lengths * repeats.lengths)
    arguments = offsets_on(spans, rows.device), row_width(rows)
    copy = _Copy(_REPEAT, level, arguments, rows.shape, (spans.total, *rows.shape[1:]))
    copies = Level.from_lengths(level.lengths[repeats.segment_ids])
    return Ragged(_Copied.apply(rows, copy, False), LoD([copies]))
