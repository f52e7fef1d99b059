"""Convolution by 3 by 3 filters with stride 1, by Winograd's algorithm.

`routines/winograd.py` has the method.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.backends.cpu import direct
from refluid.backends.cpu.direct import Filters, Finish, Placement, Span
from refluid.backends.cpu.images import Image, Launch, Strided, extra_scratch
from refluid.backends.cpu.jit.conv_codes import CHANNEL_BLOCK
from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch, threads_for

CONVOLVE = NativeRoutine("winograd.convolve")

_FLAG_BYTES = 64  # Each thread's has a cache line to itself.


def tile_count(shape: Sequence[int]) -> int:
    return shape[0] * math.ceil(shape[2] / 2) * math.ceil(shape[3] / 2)


def transform(filters: Tensor) -> Tensor:
    """From [outputs, inputs, 3, 3] to [panels, 16, depth, width]."""
    along = filters.new_tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    taps = filters.detach().flatten(2).transpose(1, 2)
    if spare := -taps.shape[2] % CHANNEL_BLOCK:
        taps = F.pad(taps, (0, spare))
    panels = direct.into_panels(taps[None])[0]
    return (torch.kron(along, along) @ panels.flatten(2)).unflatten(2, panels.shape[2:])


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


def convolve_frozen(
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


def convolve(
    x: Tensor,
    transformed: Tensor,
    padding: Sequence[int],
    shape: Sequence[int],
    bias: Tensor | None = None,
) -> Tensor | None:
    """The result, whose `shape` is given, for an `x` with its channels last.

    A negative padding crops. None if a sum is not finite.
    """
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    flags = x.new_zeros(torch.get_num_threads() * _FLAG_BYTES // 8, dtype=torch.int64)
    source, target, finish = Strided.of(x).image, Strided.of(out).image, Finish(address(bias))
    launch(*_calls(source, transformed, padding, target, finish, flags.data_ptr())[0])
    return None if flags.any() else out
