"""Deformable convolutions, as bilinear samples and a convolution over them."""

from collections.abc import Sequence

import numpy as np

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.symbols import OnnxValue


@converts("deformable_conv", "deformable_conv_v1")
def deformable_conv(
    x: OnnxValue,
    weight: OnnxValue,
    offset: OnnxValue,
    mask: OnnxValue | None = None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    deformable_groups: int,
) -> OnnxValue:
    filters, _, *kernel = weight.shape
    taps, images, output = kernel[0] * kernel[1], x.sizes(0, 1), offset.sizes(2)
    # GridSample takes (across, down), from -1 at one edge of the image to 1 at the other.
    moves = offset.reshape(-1, taps, 2, output).permute(0, 1, 3, 4, 2).flip(4)
    rows, columns = (offset.sizes(axis, axis + 1).arange() for axis in (2, 3))
    cells = columns.unsqueeze(1) * np.array([strides[1], 0])
    cells = cells + rows.unsqueeze(1, 2) * np.array([0, strides[0]])
    before = paddings if len(paddings) == 2 else paddings[::2]
    within = np.array(list(np.ndindex(*kernel))) * dilations - np.array(before)
    places = moves + (cells + within[:, None, None, ::-1]).cast(x.dtype)
    grid = (places * 2 + 1) / x.sizes(2).flip(0).cast(x.dtype) - 1
    count = images * deformable_groups
    planes = x.reshape(count, -1, x.sizes(2))
    samples = planes.op("GridSample", grid.reshape(count, taps, -1, 2))
    samples = samples * mask.reshape(count, 1, taps, -1) if mask else samples
    patches = samples.reshape(images, -1, output)
    return patches.op("Conv", weight.reshape(filters, -1, 1, 1), group=groups)
