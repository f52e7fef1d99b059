"""A depthwise convolution with the pointwise ones around it, so that wide images stay cached."""

import math
from typing import Any, NamedTuple

from refluid.backends.cpu import direct
from refluid.backends.cpu.direct import Filters, Finish, Placement
from refluid.backends.cpu.images import Image, Launch, Strided, gather_call
from refluid.backends.cpu.jit.launch import even_spans, threads_for

_BAND = 96 * 1024  # floats of the widest image that a thread works on at once
_CACHED = 128 * 1024  # floats for each thread, below which whole images stay in the cache
_FEWEST_ROWS = 6  # for each thread, of bands of such images
_POINTWISE = Placement((0, 0))


class Step(NamedTuple):
    """`out` has no address, unless this is the last step."""

    filters: Filters
    placement: Placement
    out: Image
    finish: Finish


def convolve(
    x: Image, expand: Step | None, depthwise: Step, project: Step | None, recorder: Any
) -> list[Launch]:
    steps = [step for step in (expand, depthwise, project) if step]
    threads = threads_for(sum(step.out.pixels * step.filters.panels.numel() for step in steps))
    rows = x.batch * depthwise.out.height
    # Bands widen their edge rows twice, but no wide image passes from one core to another.
    if rows < (4 if steps[0].out.size > threads * _CACHED else _FEWEST_ROWS) * threads:
        return _whole(x, steps, recorder)
    chains = [
        _in_bands(x, expand, depthwise, project, *span, recorder)
        for span in even_spans(rows, threads)
    ]
    widest = max(x, steps[0].out, key=lambda image: image.channels)
    return [Launch(chains, max(direct.scratch_for(widest, step.filters) for step in steps))]


def _whole(x: Image, steps: list[Step], recorder: Any) -> list[Launch]:
    launches: list[Launch] = []
    parts: list[tuple[direct.Span, direct.Span]] = []
    for step in steps:
        out = step.out if step is steps[-1] else step.out.allocated(recorder)
        operands, scratch = (x, *step[:2], out, step.finish), direct.scratch_for(x, step.filters)
        # A thread that has just made all pixels of some channels need wait for no other.
        if step.filters.routine is direct.DEPTHWISE and parts and parts[0][0] == (0, x.pixels):
            before, calls = launches.pop(), (direct.call(*operands, None, p) for _, p in parts)
            chains = [chain + call for chain, call in zip(before.chains, calls)]
            launches.append(Launch(chains, max(scratch, before.extra_scratch)))
        else:
            parts = direct.parts(x, step.filters, out)
            launches.append(Launch([direct.call(*operands, *part) for part in parts], scratch))
        x = out
    return launches


def _in_bands(
    x: Image,
    expand: Step | None,
    depthwise: Step,
    project: Step | None,
    first: int,
    last: int,
    recorder: Any,
) -> bytes:
    """One thread's rows of the result, counted through the batch, a few at a time."""
    (pad_top, pad_left), strides, dilations = depthwise.placement
    stride, reach = strides[0], dilations[0] * (depthwise.filters.window[0] - 1) + 1
    narrow, final = depthwise.out, (project or depthwise).out
    wide = Image(0, 1, x.height, x.width, narrow.channels)
    # Enough pixels to fill the tiles, even if they overflow the band.
    tall = min(
        narrow.height, max(_BAND // (stride * wide.strides[1]), math.ceil(48 / narrow.width))
    )
    if expand:
        wide = wide._replace(height=(tall - 1) * stride + reach).allocated(recorder)
    if project:
        narrow = narrow._replace(batch=1, height=tall).allocated(recorder)
    calls = []
    for image in range(first // final.height, (last - 1) // final.height + 1):
        start = max(first - image * final.height, 0)
        count = min(last - image * final.height, final.height) - start
        held_top = held_bottom = 0  # the rows that `wide` has
        for span in even_spans(count, math.ceil(count / tall)):
            top, bottom = (start + each for each in span)
            wanted = top * stride - pad_top, (bottom - 1) * stride - pad_top + reach
            x_top, x_bottom = (min(max(each, 0), x.height) for each in wanted)
            source = x.rows(image, x_top, x_bottom)
            if expand:
                kept, source = max(held_bottom - x_top, 0), wide.rows(0, 0, x_bottom - x_top)
                if kept and x_top > held_top:
                    shared = wide.rows(0, x_top - held_top, held_bottom - held_top)
                    calls.append(gather_call(Strided.of_image(shared), wide, (0, kept)))
                if x_top + kept < x_bottom:
                    fresh = x.rows(image, x_top + kept, x_bottom)
                    target = source.rows(0, kept, source.height)
                    calls.append(direct.call(fresh, *expand[:2], target, expand.finish))
                held_top, held_bottom = x_top, x_bottom
            placement = Placement((x_top - wanted[0], pad_left), strides, dilations)
            out = final.rows(image, top, bottom)
            finish = (project or depthwise).finish.moved(out.address - final.address)
            if project:
                middle = narrow.rows(0, 0, bottom - top)
                calls.append(
                    direct.call(source, depthwise.filters, placement, middle, depthwise.finish)
                )
                calls.append(direct.call(middle, project.filters, _POINTWISE, out, finish))
            else:
                calls.append(direct.call(source, depthwise.filters, placement, out, finish))
    return b"".join(calls)
