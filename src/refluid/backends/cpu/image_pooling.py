"""`pool2d` of images with their channels last."""

import math
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.images import Image, Strided, dense, new_result, suits_kernel
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine, threads_for
from refluid.backends.cpu.matmul import blocks
from refluid.core.primitive import REGISTRY
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout
from refluid.ops.vision.pooling import PoolingType, output_sizes, torch_can_pad
from refluid.ops.vision.windows import PaddingAlgorithm, Sizes, sliding_windows

POOL = NativeRoutine("image_pooling.pool")

_pool2d = REGISTRY["pool2d"]


@_pool2d.command(when=lambda x: x.rank == 4, strided=True)
def _record(
    recorder: Any,
    x: Any,
    *,
    pooling_type: PoolingType,
    ksize: Sizes,
    global_pooling: bool,
    adaptive: bool,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: PaddingAlgorithm,
    ceil_mode: bool,
    exclusive: bool,
    data_format: Layout,
) -> Any:
    source, padding = Strided.of(x, data_format in CHANNELS_LAST), -math.inf
    sizes = source.shape[2:]
    placement: Sizes = (0,) * 6
    if global_pooling or adaptive:
        output = output_sizes(sizes, tuple(ksize), global_pooling, adaptive)
        exclusive = True
    else:
        windows = sliding_windows(
            sizes, ksize, strides, paddings, padding_algorithm, None, ceil_mode
        )
        output, placement = windows.output, (*ksize, *strides, *windows.before)
        if not torch_can_pad(sizes, ksize, windows):
            padding = torch.finfo(torch.float32).min
    if len(output) != 2:
        return NotImplemented
    image = dense(recorder, source)
    out = Image(0, image.batch, output[0], output[1], image.channels)
    result, out = new_result(recorder, out, data_format in CHANNELS_LAST)
    rest = image.address, *image[2:], *placement, out.address, *output
    mode = pooling_type == "max", padding, exclusive
    rows, threads = out.batch * out.height, threads_for(8 * image.size)
    if rows < 2 * threads:
        parts = [
            (0, rows, left, left + wide) for *_, left, wide in blocks(1, out.channels, threads)
        ]
    else:
        parts = [(top, top + tall, 0, out.channels) for top, tall, *_ in blocks(rows, 1, threads)]
    recorder.launch([POOL.call(*part, *rest, *mode) for part in parts])
    return result


@_pool2d.kernel("cpu", torch.float32, when=lambda x, **attrs: suits_kernel(x, attrs["data_format"]))
def _pool(x: Tensor, **attrs: Any) -> Tensor:
    return _record(Immediate(), x, **attrs)
