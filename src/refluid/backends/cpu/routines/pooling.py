"""Pooling of sequences `first` to `last`. LLVM vectorizes the loops along a row."""

import math

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, helper, routine
from refluid.backends.cpu.jit.vectors import LANES, as_words, load, store
from refluid.backends.cpu.routines.functions import add_to, clear, copy, padded

_AVERAGE, _SUM, _SQRT, _MAX, _FIRST, _LAST = range(6)  # as in `PoolType`


@routine
def sums(
    scratch: Floats, offsets: Words, first: int, last: int, width: int, rows: Floats, out: Floats
) -> None:
    for sequence in range(first, last):
        clear(out + sequence * width, width)
        for row in range(offsets[sequence], offsets[sequence + 1]):
            add_to(out + sequence * width, rows + row * width, width)


@routine
def argmax(
    scratch: Floats, offsets: Words, first: int, last: int, width: int, rows: Floats, out: Words
) -> None:
    peaks = scratch + MATMUL_SCRATCH
    for sequence in range(first, last):
        start, end, places = offsets[sequence], offsets[sequence + 1], out + sequence * width
        for j in range(width):
            places[j] = start if end > start else -1
        if end > start:
            copy(peaks, rows + start * width, width)
        for row in range(start + 1, end):
            values = rows + row * width
            for j in range(width):
                value, peak, place = values[j], peaks[j], places[j]
                stays = (value <= peak) | (peak != peak)  # so the first NaN wins
                peaks[j] = peak if stays else value
                places[j] = place if stays else row


@routine
def pool(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    kind: int,
    rows: Floats,
    out: Floats,
    empty: float,
) -> None:
    """The extra scratch holds a row of floats and a row of words."""
    for sequence in range(first, last):
        start, end, own = offsets[sequence], offsets[sequence + 1], out + sequence * width
        if end == start:
            for j in range(width):
                own[j] = empty
        elif kind == _MAX:
            places = _places(scratch, offsets + sequence, width, rows)
            for j in range(width):
                own[j] = rows[places[j] * width + j]
        elif kind >= _FIRST:
            copy(own, rows + (start if kind == _FIRST else end - 1) * width, width)
        else:
            sums(scratch, offsets + sequence, 0, 1, width, rows, own)
            _divide(own, own, width, kind, end - start)


@routine
def pool_gradient(
    scratch: Floats,
    offsets: Words,
    first: int,
    last: int,
    width: int,
    kind: int,
    rows: Floats,
    d_rows: Floats,
    grad: Floats,
) -> None:
    for sequence in range(first, last):
        start, end, own = offsets[sequence], offsets[sequence + 1], grad + sequence * width
        if kind < _MAX:
            for row in range(start, end):
                _divide(d_rows + row * width, own, width, kind, end - start)
        elif end > start:
            clear(d_rows + start * width, (end - start) * width)
            if kind == _MAX:
                places = _places(scratch, offsets + sequence, width, rows)
                for j in range(width):
                    d_rows[places[j] * width + j] = own[j]
            else:
                copy(d_rows + (start if kind == _FIRST else end - 1) * width, own, width)


@helper
def _places(scratch: Floats, offsets: Words, width: int, rows: Floats) -> Words:
    places = as_words(scratch + (MATMUL_SCRATCH + padded(width)))
    argmax(scratch, offsets, 0, 1, width, rows, places)
    return places


@helper
def _divide(out: Floats, row: Floats, width: int, kind: int, length: int) -> None:
    divisor = 1.0 if kind == _SUM else 1.0 * length if kind == _AVERAGE else math.sqrt(length)
    for j in range(0, width, LANES):
        store(out + j, load(row + j, width - j) / divisor, width - j)
