"""Convolution by 3 by 3 filters with stride 1, by Winograd's algorithm.

`routines/winograd.py` has the method.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu import direct
from refluid.backends.cpu.direct import Filters, Finish, Placement, Span
from refluid.backends.cpu.images import Image, Launch, extra_scratch
from refluid.backends.cpu.jit.conv_codes import CHANNEL_BLOCK
from refluid.backends.cpu.jit.launch import NativeRoutine, even_spans, launch, threads_for

CONVOLVE, TRANSFORM = NativeRoutine("winograd.convolve"), NativeRoutine("training_conv.transform")

_FLAG_BYTES = 64  # Each thread's has a cache line to itself.


def tile_count(shape: Sequence[int]) -> int:
    return shape[0] * math.ceil(shape[2] / 2) * math.ceil(shape[3] / 2)


def transform(filters: Tensor) -> Tensor:
    """From [outputs, inputs, 3, 3] to [panels, 16, depth, width]."""
    panels = direct.into_panels(filters.detach().flatten(2).mT[None])[0]
    out, chains = transform_panels(panels, panels.new_empty)
    launch(chains)
    return out


def transform_panels(panels: Any, empty: Callable[..., Any]) -> tuple[Any, list[bytes]]:
    """`transform`, from the panels of a direct convolution: room, and the chains that fill it."""
    count, _, inputs, width = panels.shape
    depth = inputs + -inputs % CHANNEL_BLOCK
    out = empty(count, 16, depth, width)
    rest = out.data_ptr(), depth, panels.data_ptr(), inputs, width
    spans = even_spans(count, min(count, threads_for(8 * out.numel())))
    return out, [TRANSFORM.call(*span, *rest) for span in spans]


def _tiles_at_once(transformed: Tensor) -> int:
    """Large filters are dear to read again, but deep patches must fit the cache."""
    return 60 if 128 <= transformed.shape[2] <= 256 else 24


def _calls(
    x: Image, transformed: Tensor, before: Sequence[int], out: Image, finish: Finish, flags: int
) -> tuple[Launch, list[tuple[Span, Span]]]:
    """Also each chain's rows of tiles and panels. It sets a flag if a sum is not finite."""
    panels, _, depth, width = transformed.shape
    rows, weights = out.batch * math.ceil(out.height / 2), transformed.numel()
    work, at_once = rows * math.ceil(out.width / 2) * weights, _tiles_at_once(transformed)
    parts = direct.share(rows, panels, threads_for(work), work, 4 * x.size, weights)
    rest = x.address, *x[2:], *before, transformed.data_ptr(), width, out.address, *out[2:], *finish
    chains = [
        CONVOLVE.call(flags + index * _FLAG_BYTES, *span, at_once, *some, *rest)
        for index, (span, some) in enumerate(parts)
    ]
    return Launch(chains, extra_scratch(at_once * (16 * (depth + width) + 12) + 512)), parts


def convolve(
    x: Image,
    transformed: Tensor,
    filters: Filters,
    placement: Placement,
    out: Image,
    finish: Finish,
    recorder: Any,
) -> Launch:
    """The transforms turn an infinity into NaN, so a part that has one is done again directly."""
    flags = recorder.empty(torch.get_num_threads() * _FLAG_BYTES // 4).data_ptr()
    fast, parts = _calls(x, transformed, placement.before, out, finish, flags)
    down, chains = math.ceil(out.height / 2), []
    for index, (chain, (rows, panels)) in enumerate(zip(fast.chains, parts)):
        first, last = ((row // down * out.height + row % down * 2) * out.width for row in rows)
        operands, flag = (x, filters, placement, out, finish), flags + index * _FLAG_BYTES
        chains.append(chain + direct.call(*operands, (first, last), panels, wanted=flag))
    return Launch(chains, max(fast.extra_scratch, direct.scratch_for(x, filters)))
