"""`pool2d` of images with their channels last."""

import math
from itertools import product
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.images import (
    Image,
    Strided,
    also_kernel,
    dense,
    dense_like,
    new_result,
    suits_kernel,
)
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine, even_spans, threads_for
from refluid.backends.cpu.matmul import blocks
from refluid.core.primitive import REGISTRY
from refluid.errors import require
from refluid.ops.vision.layouts import CHANNELS_LAST
from refluid.ops.vision.pooling import output_sizes, torch_can_pad
from refluid.ops.vision.trained import PoolLayer, pool2d_backward, trained_pool2d
from refluid.ops.vision.windows import Sizes, sliding_windows

POOL, BACKWARD = NativeRoutine("image_pooling.pool"), NativeRoutine("image_pooling.backward")

_pool2d = REGISTRY["pool2d"]


def _place(x: Image, layer: PoolLayer) -> tuple[Image, Sizes, tuple[bool, float, bool]]:
    """The sizes of the result, where the windows fall, and how they are reduced."""
    _, ksize, global_pooling, adaptive, strides, paddings, algorithm, ceil_mode, exclusive, _ = (
        layer
    )
    sizes, padding = (x.height, x.width), -math.inf
    placement: Sizes = (0,) * 6
    if global_pooling or adaptive:
        output = output_sizes(sizes, tuple(ksize), global_pooling, adaptive)
        exclusive = True
    else:
        windows = sliding_windows(sizes, ksize, strides, paddings, algorithm, None, ceil_mode)
        output, placement = windows.output, (*ksize, *strides, *windows.before)
        if not torch_can_pad(sizes, ksize, windows):
            padding = torch.finfo(torch.float32).min
    require(len(output) == 2, "the output must have 2 sizes")
    out = Image(0, x.batch, output[0], output[1], x.channels)
    return out, placement, (layer.pooling_type == "max", padding, exclusive)


@trained_pool2d.command(strided=True)
def _record(recorder: Any, x: Any, *, layer: PoolLayer) -> Any:
    last = layer.data_format in CHANNELS_LAST
    image = dense(recorder, Strided.of(x, last))
    out, placement, mode = _place(image, layer)
    result, out = new_result(recorder, out, last)
    rest = image.address, *image[2:], *placement, out.address, *out[2:4]
    rows, threads = out.batch * out.height, threads_for(8 * image.size)
    if rows < 2 * threads:
        parts = [
            (0, rows, left, left + wide) for *_, left, wide in blocks(1, out.channels, threads)
        ]
    else:
        parts = [(top, top + tall, 0, out.channels) for top, tall, *_ in blocks(rows, 1, threads)]
    recorder.launch([POOL.call(*part, *rest, *mode) for part in parts])
    return result


@also_kernel(pool2d_backward)
def _record_backward(recorder: Any, grad: Any, x: Any, *, layer: PoolLayer) -> Any:
    last = layer.data_format in CHANNELS_LAST
    image = dense(recorder, Strided.of(x, last))
    sizes, placement, mode = _place(image, layer)
    passed, (result, out) = (
        dense_like(recorder, grad, sizes, last),
        new_result(recorder, image, last),
    )
    rest = out.address, image.address, *image[2:], *placement, passed.address, *passed[2:4], *mode
    # Windows overlap, so threads share images or channels.
    threads = threads_for(8 * image.size)
    spans = even_spans(image.batch, min(image.batch, threads))
    parts = product(spans, blocks(1, image.channels, threads // len(spans)))
    chains = [BACKWARD.call(*span, left, left + wide, *rest) for span, (*_, left, wide) in parts]
    recorder.launch(chains)
    return result


@_pool2d.command(when=lambda x: x.rank == 4, strided=True)
def _record_plain(recorder: Any, x: Any, **attrs: Any) -> Any:
    return _record(recorder, x, layer=PoolLayer(**attrs))


@_pool2d.kernel("cpu", torch.float32, when=lambda x, **attrs: suits_kernel(x, attrs["data_format"]))
def _pool(x: Tensor, **attrs: Any) -> Tensor:
    return _record_plain(Immediate(), x, **attrs)
