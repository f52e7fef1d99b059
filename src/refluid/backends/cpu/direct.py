"""Direct convolution: how filters are packed, and how the work is shared among threads.

`routines/direct.py` has the method.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.images import Image, Launch, extra_scratch
from refluid.backends.cpu.jit import conv_codes
from refluid.backends.cpu.jit.launch import FLOAT_BYTES, NativeRoutine, even_spans, threads_for
from refluid.backends.cpu.jit.loading import processor

DENSE, DEPTHWISE = NativeRoutine("direct.dense"), NativeRoutine("direct.depthwise")

PAIRED = NativeRoutine("direct.paired")
ROUNDED, ROUND = NativeRoutine("direct_bfloat16.dense"), NativeRoutine("bfloat16.round_rows")
ACTIVATE, SLIDE = NativeRoutine("epilogues.activate_span"), NativeRoutine("depthwise.slide")

FEWEST_PER_TAP = 16  # With fewer channels, the taps of a row are taken as one.
_PIXELS_AT_ONCE = 240  # a multiple of the height of every tile
_DEPTH_AT_ONCE = 768  # rows of a panel, which stay in the second-level cache with the next ones
_TABLE_ENTRIES = 8192
_CACHED = 2**21  # floats of a result, which the last-level cache holds
_SLID_AT_ONCE = 32 * 1024  # floats of an image, which is read a vector of channels at a time

Span = tuple[int, int]


class Finish(NamedTuple):
    """What becomes of the sums: `activate(clip(sums + bias + residual)) + last_addend`."""

    bias: int = 0
    residual: int = 0
    low: float = -math.inf
    high: float = math.inf
    code: int = conv_codes.NOTHING
    a: float = 0.0
    b: float = 0.0
    c: float = 0.0
    slopes: int = 0
    last_addend: int = 0

    def moved(self, offset: int) -> "Finish":
        """For a part of the result that starts so many bytes on."""
        residual, last = (each and each + offset for each in (self.residual, self.last_addend))
        return self._replace(residual=residual, last_addend=last) if residual or last else self


class Placement(NamedTuple):
    """Where the windows fall. A negative padding crops."""

    before: Sequence[int]
    strides: Sequence[int] = (1, 1)
    dilations: Sequence[int] = (1, 1)


class Filters(NamedTuple):
    panels: Tensor
    routine: NativeRoutine
    window: tuple[int, int]
    panel_count: int
    panel_width: int
    depth: int
    group_outputs: int
    # Then results go to memory that no cache holds, since all are kept for the backward pass.
    in_training: bool = False


@cache
def _widest_panel() -> int:
    """A tile's width. Any multiple of 16 up to 64 gives the same results."""
    return 64 if "+avx512f" in processor()[1].split(",") else 16


def panel_width(outputs: int) -> int:
    """Such that the last panel is about as full as the others."""
    return 16 * math.ceil(outputs / (16 * math.ceil(outputs / _widest_panel())))


def into_panels(filters: Tensor) -> Tensor:
    """From [groups, outputs, taps, depth] to [groups, panels, taps, depth, width]."""
    groups, outputs, *rest = filters.shape
    width = panel_width(outputs)
    if spare := -outputs % width:
        filters = torch.cat([filters, filters.new_zeros(groups, spare, *rest)], 1)
    return filters.unflatten(1, (-1, width)).movedim(2, -1).contiguous()


def pack(weight: Tensor, groups: int, whole_rows: bool = False) -> Filters:
    """With `whole_rows`, each row of a window is one tap, which needs a padded image."""
    outputs, inputs, height, width = weight.shape
    routine = DENSE
    if inputs == 1 and outputs == groups > 1:
        routine, groups = DEPTHWISE, 1
    if whole_rows:
        inputs, width = inputs * width, 1
    filters = weight.detach().permute(0, 2, 3, 1).reshape(groups, -1, height * width, inputs)
    panels = into_panels(filters)
    sizes = groups * panels.shape[1], panels.shape[-1], inputs, outputs // groups
    return Filters(panels, routine, (height, width), *sizes)


def pack_dense(weight: Tensor, groups: int, whole_rows: bool = False) -> Filters:
    """`pack`, or with two inputs side by side if the outputs would leave half a vector empty."""
    filters = pack(weight, groups, whole_rows)
    width = 8 * math.ceil(len(weight) / 8)
    if groups > 1 or filters.depth % 2 or width > 24 or _widest_panel() < 64:
        return filters
    pairs = filters.panels[..., :width].unflatten(-2, (-1, 2)).mT.contiguous()
    return filters._replace(panels=pairs, routine=PAIRED, panel_width=width)


def pack_rounded(weight: Tensor) -> Filters:
    """For `convolve_rounded`. The channels are one group, and even in number."""
    rounded = weight.detach().permute(0, 2, 3, 1).bfloat16().contiguous()
    pairs = rounded.view(-1).view(torch.float32).view(*rounded.shape[:3], -1)
    return pack(pairs.permute(0, 3, 1, 2), 1)._replace(routine=ROUNDED)


@lru_cache(maxsize=4096)
def share(
    items: int, panels: int, threads: int, work: int, inputs: int, weights: int
) -> list[tuple[Span, Span]]:
    """For each thread, a range of items (pixels or rows) and one of panels.

    There are `work` multiply-adds. A thread reads the inputs of its items, and its own weights.
    """

    def cycles(across: int) -> float:
        tall = math.ceil(items / (threads // across)) / items
        wide = math.ceil(panels / across) / panels
        return work * tall * wide / 32 + (inputs * tall + weights * wide) / 8

    across = min(range(1, min(threads, panels) + 1), key=cycles)
    spans = even_spans(items, min(items, threads // across))
    return [(span, some) for span in spans for some in even_spans(panels, across)]


def parts(x: Image, filters: Filters, out: Image) -> list[tuple[Span, Span]]:
    weights = filters.panels.numel()
    work = out.pixels * weights
    if filters.routine is DEPTHWISE:
        return share(out.pixels, filters.panel_count, threads_for(4 * work), work, 0, 0)
    threads = threads_for(work + 8 * weights)
    return share(out.pixels, filters.panel_count, threads, work, x.size, weights)


def _block(filters: Filters) -> int:
    return max(24, min(_PIXELS_AT_ONCE, _TABLE_ENTRIES // math.prod(filters.window) // 24 * 24))


def scratch_for(x: Image, filters: Filters) -> int:
    table = 2 * (math.prod(filters.window) + 4) * (_block(filters) + conv_codes.SPARE_ROWS)
    return extra_scratch(table + max(x.channels, filters.depth))


def _slides(filters: Filters, placement: Placement, finish: Finish) -> bool:
    (_, left), (_, across), dilations = placement
    fits = filters.window == (3, 3) and left <= 1 and across <= 2 and max(dilations) == 1
    return fits and not finish.residual


def call(
    x: Image,
    filters: Filters,
    placement: Placement,
    out: Image,
    finish: Finish,
    pixels: Span | None = None,
    panels: Span | None = None,
    out_strides: Sequence[int] | None = None,
    wanted: int = 0,
) -> bytes:
    pixels, panels = pixels or (0, out.pixels), panels or (0, filters.panel_count)
    if filters.routine is DEPTHWISE and not out_strides and _slides(filters, placement, finish):
        rows = max(1, _SLID_AT_ONCE // (math.prod(placement.strides) * out.width * out.channels))
        block = min(rows * out.width, _TABLE_ENTRIES)
        source = x.address, *x[2:], *placement.before, *placement.strides
        target = filters.panels.data_ptr(), filters.panel_width, out.address, *out[2:4]
        return SLIDE.call(*pixels, block, *panels, *source, *target, *finish)
    return filters.routine.call(
        wanted,
        *pixels,
        _block(filters),
        *panels,
        x.address,
        *x[2:],
        *placement.before,
        *placement.strides,
        *placement.dilations,
        *filters.window,
        filters.panels.data_ptr(),
        filters.panel_width,
        filters.depth,
        filters.group_outputs,
        max(1, _DEPTH_AT_ONCE // filters.depth),
        out.address,
        out.height,
        out.width,
        *(out_strides or out.strides),
        filters.in_training or out.size > _CACHED,
        *finish,
    )


def convolve(
    x: Image,
    filters: Filters,
    placement: Placement,
    out: Image,
    finish: Finish,
    out_strides: Sequence[int] | None = None,
) -> Launch:
    operands = x, filters, placement, out, finish
    chains = [call(*operands, *part, out_strides) for part in parts(x, filters, out)]
    return Launch(chains, scratch_for(x, filters))


def convolve_rounded(
    x: Image, pairs: Image, filters: Filters, placement: Placement, out: Image, finish: Finish
) -> list[Launch]:
    """In bfloat16. `pairs` is room for `x` rounded, with half as many channels."""

    def rounding(first: int, last: int) -> bytes:
        start, count = first * pairs.channels * FLOAT_BYTES, (last - first) * x.channels
        return ROUND.call(pairs.address + start, x.address + 2 * start, count, 1, count)

    shares, convolving = (
        parts(pairs, filters, out),
        convolve(pairs, filters, placement, out, finish),
    )
    pointwise = filters.window == (1, 1) and x[1:4] == out[1:4] and max(placement.strides) == 1
    if pointwise and not any(placement.before) and shares[0][1] == (0, filters.panel_count):
        chains = [rounding(*span) + chain for (span, _), chain in zip(shares, convolving.chains)]
        return [convolving._replace(chains=chains)]
    spans = even_spans(x.pixels, threads_for(8 * x.size))
    return [Launch([rounding(*span) for span in spans]), convolving]


def pack_phases(weight: Tensor, groups: int, strides: Sequence[int]) -> list[list[Filters]]:
    """A transposed convolution's filters, as plain ones for each remainder by the strides."""
    plain = weight.detach().unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    down, across = strides
    return [
        [pack(plain[..., row::down, column::across].flip(2, 3), groups) for column in range(across)]
        for row in range(down)
    ]


def convolve_transposed(
    x: Image, phases: list[list[Filters]], before: Sequence[int], out: Image, finish: Finish
) -> list[Launch]:
    if out.channels >= 16 or not finish.code or finish.slopes:
        return [_each_phase(x, phases, before, out, finish)]
    # Scattered pixels of a few channels would each take a vector to activate.
    split = finish._fields.index("code")
    spans = even_spans(out.size, threads_for(32 * out.size))
    chains = [ACTIVATE.call(*span, out.address, *finish[split:]) for span in spans]
    linear = finish._replace(code=conv_codes.NOTHING, last_addend=0)
    return [_each_phase(x, phases, before, out, linear), Launch(chains)]


def _each_phase(
    x: Image, phases: list[list[Filters]], before: Sequence[int], out: Image, finish: Finish
) -> Launch:
    """The pixels with one remainder by the strides are a plain convolution of `x`."""
    down, across = len(phases), len(phases[0])
    image, row, pixel = out.strides
    strides, launches = (image, row * down, pixel * across), []
    for top in range(min(down, out.height)):
        for left in range(min(across, out.width)):
            up, row_phase = divmod(top + before[0], down)
            back, column_phase = divmod(left + before[1], across)
            if not (filters := phases[row_phase][column_phase]):
                continue
            placement = Placement((filters.window[0] - 1 - up, filters.window[1] - 1 - back))
            offset = (top * row + left * pixel) * FLOAT_BYTES
            sizes = len(range(top, out.height, down)), len(range(left, out.width, across))
            part = Image(out.address + offset, out.batch, *sizes, out.channels)
            launches.append(convolve(x, filters, placement, part, finish.moved(offset), strides))
    chains = [b""] * max((len(each.chains) for each in launches), default=1)
    for each in launches:
        for index, chain in enumerate(each.chains):
            chains[index] += chain
    return Launch(chains, max((each.extra_scratch for each in launches), default=0))
