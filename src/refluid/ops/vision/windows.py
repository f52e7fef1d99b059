"""Where the windows of a convolution or a pooling fall: paddings resolved, and output sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from refluid.errors import require

PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]
Sizes = tuple[int, ...]


class Windows(NamedTuple):
    """One number for each axis of the image. An unknown size gives an unknown output (-1)."""

    before: Sizes
    after: Sizes
    dilations: Sizes
    output: Sizes
    # Whether padding both ends by `before`, which torch's kernels do for free, is enough.
    symmetric: bool

    def pad(self, x: Tensor, value: float = 0.0) -> Tensor:
        return F.pad(x, self._amounts(), value=value)

    def crop(self, x: Tensor) -> Tensor:
        return F.pad(x, [-amount for amount in self._amounts()])

    def _amounts(self) -> list[int]:
        return [amount for pair in zip(self.before[::-1], self.after[::-1]) for amount in pair]


@lru_cache(maxsize=4096)
def sliding_windows(
    sizes: Sizes,
    kernel: Sizes,
    strides: Sizes,
    paddings: Sizes,
    algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sizes | None = None,
    ceil_mode: bool = False,
) -> Windows:
    """Place windows over an image. `after` is what the last window needs, and no more."""
    axes = _axes(sizes, kernel, strides, paddings, algorithm, dilations)
    ends, outputs, symmetric = [], [], True
    for size, span, stride, _, before, after in axes:
        room = size + before + after - span + (stride - 1) * ceil_mode
        # Fluid divides towards zero, so a lone window may hang over the end by under a stride.
        count = max(room, 0) // stride + 1
        require(
            size < 0 or room > -stride,
            f"a window of {span} does not fit a size of {size} padded by {before} and {after}",
        )
        ends.append((count - 1) * stride + span - size - before)
        outputs.append(-1 if size < 0 else count)
        symmetric &= before >= 0 and ends[-1] <= before < ends[-1] + stride
    return _windows(axes, ends, outputs, symmetric)


@lru_cache(maxsize=4096)
def transposed_windows(
    sizes: Sizes,
    kernel: Sizes,
    strides: Sizes,
    paddings: Sizes,
    algorithm: PaddingAlgorithm,
    dilations: Sizes,
    output_size: Sizes,
) -> Windows:
    """Place the windows of a transposed convolution. The paddings are cut off its result."""
    axes = _axes(sizes, kernel, strides, paddings, algorithm, dilations)
    require(len(output_size) in (0, len(sizes)), f"output_size must have {len(sizes)} numbers")
    ends, outputs, symmetric = [], [], True
    for index, (size, span, stride, _, before, after) in enumerate(axes):
        least = -1 if size < 0 else (size - 1) * stride + span - before - after
        wanted = output_size[index] if output_size else least
        require(size < 0 or wanted > 0, f"a padding of {before} and {after} leaves no output")
        require(
            size < 0 or least <= wanted < least + stride,
            f"output_size must be from {least} to {least + stride - 1} for a size of {size}, "
            f"not {wanted}",
        )
        ends.append(after - (wanted - least))
        outputs.append(wanted)
        symmetric &= before >= 0 and ends[-1] <= before < ends[-1] + stride
    return _windows(axes, ends, outputs, symmetric)


def padding_pairs(paddings: Sequence[int], axes: int) -> list[tuple[int, int]]:
    """The padding before and after each axis, from one number for each axis or two."""
    require(len(paddings) in (axes, 2 * axes), f"paddings must be {axes} or {2 * axes} numbers")
    if len(paddings) == axes:
        return list(zip(paddings, paddings))
    return list(zip(paddings[::2], paddings[1::2]))


class _Axis(NamedTuple):
    size: int
    span: int
    stride: int
    dilation: int
    before: int
    after: int


def _axes(
    sizes: Sizes,
    kernel: Sizes,
    strides: Sizes,
    paddings: Sizes,
    algorithm: PaddingAlgorithm,
    dilations: Sizes | None,
) -> list[_Axis]:
    count = len(sizes)
    # Fluid drops the dilation under SAME, and trained weights depend on that.
    dilations = (1,) * count if dilations is None or algorithm == "SAME" else dilations
    for name, values in (("the window", kernel), ("strides", strides), ("dilations", dilations)):
        fits = len(values) == count and min(values) > 0
        require(fits, f"{name} must be {count} positive numbers, not {list(values)}")
    pairs = padding_pairs(paddings, count)
    axes = []
    for size, width, stride, dilation, pair in zip(sizes, kernel, strides, dilations, pairs):
        if algorithm != "EXPLICIT":
            total = max(width - (size - 1) % stride - 1, 0) if algorithm == "SAME" else 0
            pair = total // 2, total - total // 2
        axes.append(_Axis(size, dilation * (width - 1) + 1, stride, dilation, *pair))
    return axes


def _windows(
    axes: list[_Axis], ends: Sequence[int], outputs: Sequence[int], symmetric: bool
) -> Windows:
    before, dilations = zip(*((axis.before, axis.dilation) for axis in axes))
    return Windows(before, tuple(ends), dilations, tuple(outputs), symmetric)
