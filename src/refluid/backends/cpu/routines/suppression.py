"""Non-maximum suppression of sequences `first` to `last`."""

import numpy as np

from refluid.backends.cpu.jit.toolchain import Floats, Words, routine


@routine
def nms(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    planes: Floats,
    count: int,
    threshold: float,
    decay: float,
    extra: float,
    worst: Floats,
    kept: Words,
) -> None:
    left, top, right = planes, planes + count, planes + 2 * count
    bottom, areas = planes + 3 * count, planes + 4 * count
    pixel, zero = np.float32(extra), np.float32(0)
    for sequence in range(first, last):
        limit, end = np.float32(threshold), offsets[sequence + 1]
        for i in range(offsets[sequence], end):
            if not worst[i] <= limit:
                continue
            kept[i] = 1
            if decay < 1 and limit > 0.5:
                limit *= np.float32(decay)
            x1, y1, x2, y2, area = left[i], top[i], right[i], bottom[i], areas[i]
            for j in range(i + 1, end):
                u1, v1, u2, v2, before = left[j], top[j], right[j], bottom[j], worst[j]
                across = (x2 if x2 < u2 else u2) - (x1 if x1 > u1 else u1) + pixel
                down = (y2 if y2 < v2 else v2) - (y1 if y1 > v1 else v1) + pixel
                overlap = across * down / (area + areas[j] - across * down)
                overlap = zero if (u1 > x2) | (u2 < x1) | (v1 > y2) | (v2 < y1) else overlap
                worst[j] = before if (overlap <= before) | (before != before) else overlap
