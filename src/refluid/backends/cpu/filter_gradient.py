"""The gradient of a convolution's filters, and how its work is shared among threads."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

from refluid.backends.cpu.direct import Placement, Span
from refluid.backends.cpu.images import Image, extra_scratch, row_spans
from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    NativeRoutine,
    address,
    even_spans,
    threads_for,
)
from refluid.backends.cpu.reductions import sum_chains

DIRECT, WINOGRAD = (NativeRoutine(f"filter_gradient.{name}") for name in ("direct", "winograd"))
DEPTHWISE = NativeRoutine("training_conv.depthwise_filter_gradient")

# A block's sums, with the factors of some pixels or tiles, stay in the second-level cache.
_BLOCK, _PIXELS_AT_ONCE = 256, 128
_WINOGRAD_BLOCK, _TILES_AT_ONCE = 64, 32


def _pieces(count: int, most: int) -> list[Span]:
    """Ranges of whole tiles, or of whole vectors, as far as can be."""
    unit = 64 if most >= 64 else 16
    spans = even_spans(units := math.ceil(count / unit), math.ceil(units / max(most // unit, 1)))
    return [(first * unit, min(last * unit, count)) for first, last in spans]


@lru_cache(maxsize=1024)
def _spans(items: int, blocks: int, threads: int) -> list[Span]:
    """Each further span of pixels evens out the threads' work, but has sums of its own to add."""

    def cycles(parts: int) -> float:
        rounds = math.ceil(blocks * parts / threads)
        return rounds / blocks * (items / parts / 32 + 2 * (parts > 1))

    return even_spans(items, min(range(1, min(threads, items) + 1), key=cycles))


def _total(recorder: Any, shares: Any, shape: Sequence[int]) -> Any:
    if len(shares) == 1:
        return shares.reshape(*shape)
    out = recorder.empty(*shape)
    recorder.launch(sum_chains(address(out), address(shares), 1, len(shares), out.numel(), 1))
    return out


def dense(
    recorder: Any, grad: Image, x: Image, window: Sequence[int], placement: Placement, tiles: int
) -> Any:
    """By Winograd's method, if there are `tiles`. It refuses sums that are not finite.

    The transforms, or the zeros of the padding, might have spread them to other taps.
    """
    shape, taps = (grad.channels, x.channels, *window), math.prod(window)
    size, geometry = math.prod(shape), [*placement.before]
    if tiles:
        routine, at_once, places = WINOGRAD, _TILES_AT_ONCE, 16
        rows, columns = (_pieces(count, _WINOGRAD_BLOCK) for count in shape[:2])
    else:
        routine, at_once, places = DIRECT, _PIXELS_AT_ONCE, 1
        rows, columns = _pieces(shape[0], _BLOCK), _pieces(shape[1], _BLOCK * min(taps, 2) // taps)
        geometry += *placement.strides, *placement.dilations, *window
    spans = _spans(tiles or grad.pixels, len(rows) * len(columns), threads_for(size * grad.pixels))
    sides = zip(grad[2:4], placement.strides, x[2:4])
    plain = taps == 1 and not any(placement.before) and all((n - 1) * s < m for n, s, m in sides)
    rest = at_once, 0 if plain else recorder.refused, *grad[2:], *x[2:], *geometry
    shares = recorder.empty(len(spans), size)
    chains = [
        routine.call(
            *span,
            address(shares, index * size + (top * x.channels + left) * taps),
            *(grad.address + top * FLOAT_BYTES, bottom - top),
            *(x.address + left * FLOAT_BYTES, right - left),
            *rest,
        )
        for (index, span), (top, bottom), (left, right) in product(enumerate(spans), rows, columns)
    ]
    tall, wide = (max(last - first for first, last in each) for each in (rows, columns))
    tall, wide = tall + 32, (wide if tiles else wide * taps) + 32
    recorder.launch(chains, extra_scratch(places * (at_once * (tall + wide) + tall * wide + 96)))
    return _total(recorder, shares, shape)


def depthwise(
    recorder: Any, grad: Image, x: Image, window: Sequence[int], placement: Placement
) -> Any:
    size = x.channels * math.prod(window)
    spans = row_spans(grad, 4 * grad.pixels * size)
    shares, images = recorder.empty(len(spans), size), (x.address, *x[2:4], grad.address, *grad[2:])
    rest = *images, *placement.before, *placement.strides, *placement.dilations, *window
    chains = [
        DEPTHWISE.call(*span, address(shares, index * size), *rest)
        for index, span in enumerate(spans)
    ]
    recorder.launch(chains, extra_scratch(size))
    return _total(recorder, shares, (x.channels, 1, *window))
