"""Pooling of sequences `first` to `last`. LLVM vectorizes the loops along a row."""

from refluid.backends.cpu.jit.launch import MATMUL_SCRATCH
from refluid.backends.cpu.jit.toolchain import Floats, Words, routine
from refluid.backends.cpu.routines.functions import add_to, clear, copy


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
