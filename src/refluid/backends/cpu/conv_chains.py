"""Convolutions with frozen filters, as launches that depend only on sizes and addresses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.backends.cpu import direct, separable, winograd
from refluid.backends.cpu.direct import Filters, Finish, Placement
from refluid.backends.cpu.images import Image, Launch, Strided, dense, gather, new_result
from refluid.backends.cpu.jit import conv_codes
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import address
from refluid.core.dispatch import needs_grad
from refluid.ops.vision.conv_chain import Activation, ConvLayer, conv_chain
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout
from refluid.ops.vision.windows import Windows

# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_FEWEST_CHANNELS, _FEWEST_TILES = 16, 12
_LARGE_FILTERS = 2**17


def _finish(activation: Activation | None, bias: Any, slopes: Any) -> Finish:
    plain = Finish(address(bias))
    if activation is None:
        return plain
    attrs = dict(activation.attrs)
    match activation.name:
        case "relu" | "relu6":
            return plain._replace(low=0.0, high=attrs.get("threshold", math.inf))
        case "brelu":
            return plain._replace(low=attrs["t_min"], high=attrs["t_max"])
        case "clip":
            return plain._replace(low=attrs["min"], high=attrs["max"])
        case "leaky_relu":
            return plain._replace(code=conv_codes.LEAKY_RELU, a=attrs["alpha"])
        case "prelu":
            per_channel = math.prod(slopes.shape) > 1
            return plain._replace(code=conv_codes.PRELU, a=per_channel, slopes=address(slopes))
        case "hard_sigmoid":
            return plain._replace(code=conv_codes.HARD_SIGMOID, a=attrs["slope"], b=attrs["offset"])
        case "hard_swish":
            a, b, c = attrs["offset"], attrs["threshold"], 1 / attrs["scale"]
            return plain._replace(code=conv_codes.HARD_SWISH, a=a, b=b, c=c)
        case "swish":
            return plain._replace(code=conv_codes.SWISH, a=attrs["beta"])
    codes = {"sigmoid": conv_codes.SIGMOID, "tanh": conv_codes.TANH, "mish": conv_codes.MISH}
    return plain._replace(code=codes[activation.name])


def _place(x: Image, layer: ConvLayer, weight: Tensor) -> tuple[Windows, Image] | None:
    """The windows and the sizes of the result, if the routines take this layer."""
    first, second, *window = weight.shape
    groups = layer.groups
    inputs, outputs = (first, second * groups) if layer.transposed else (second * groups, first)
    if not (is_packed(weight) and x.size and outputs and inputs == x.channels) or first % groups:
        return None
    windows = layer.windows((x.height, x.width), tuple(window))
    height, width = windows.output
    return windows, Image(0, x.batch, height, width, outputs)


def _packed(weight: Tensor, groups: int, whole_rows: bool = False) -> Filters:
    key = direct.pack, groups, whole_rows
    return memoized(weight, lambda given: direct.pack_dense(given, groups, whole_rows), key)


def _suits_winograd(weight: Tensor, layer: ConvLayer, windows: Windows, out: Image) -> bool:
    outputs, inputs, *window = weight.shape
    tiles = winograd.tile_count((out.batch, outputs, out.height, out.width))
    return (
        window == [3, 3]
        and max(*layer.strides, *windows.dilations, layer.groups) == 1
        and min(outputs, inputs) >= _FEWEST_CHANNELS
        and _FEWEST_TILES <= tiles <= out.pixels / 2.5
    )


def _one_layer(
    recorder: Any,
    x: Strided,
    weight: Tensor,
    layer: ConvLayer,
    windows: Windows,
    out: Image,
    finish: Finish,
) -> list[Launch]:
    groups, placement = layer.groups, Placement(windows.before, layer.strides, windows.dilations)
    if layer.transposed:
        key = groups, layer.strides
        phases = memoized(weight, lambda given: direct.pack_phases(given, *key), key)
        return direct.convolve_transposed(dense(recorder, x), phases, windows.before, out, finish)
    narrow = x.shape[1] < direct.FEWEST_PER_TAP and weight.shape[3] > 1
    if narrow and groups == windows.dilations[1] == 1 and min(windows.before) >= 0:
        height, width = map(sum, zip(x.shape[2:], windows.before, windows.after))
        image = Image(0, out.batch, height, width, x.shape[1]).allocated(recorder)
        filters, placement = _packed(weight, 1, whole_rows=True), placement._replace(before=(0, 0))
        copy = gather(x, image, windows.before)
        return [copy, direct.convolve(image, filters, placement, out, finish)]
    image, by_winograd = dense(recorder, x), _suits_winograd(weight, layer, windows, out)
    # Winograd's method saves as much as bfloat16, until its filters come from main memory.
    cached = by_winograd and weight.numel() < _LARGE_FILTERS
    if layer.may_round and groups == 1 and not (image.channels % 2 or cached):
        pairs = image._replace(channels=image.channels // 2).allocated(recorder)
        filters = memoized(weight, direct.pack_rounded)
        return direct.convolve_rounded(image, pairs, filters, placement, out, finish)
    filters = _packed(weight, groups)
    if by_winograd:
        transformed = memoized(weight, winograd.transform)
        operands = image, transformed, filters, placement, out, finish
        return [winograd.convolve(*operands, recorder)]
    return [direct.convolve(image, filters, placement, out, finish)]


def _has_routines(
    x: Any, residual: Any, lod_source: Any, filters: Sequence[Any], *, layers: Sequence[ConvLayer]
) -> bool:
    layer, window = layers[0], filters[0].shape[2:]
    return not layer.transposed or (
        max(layer.dilations) == 1 and all(size >= step for size, step in zip(window, layer.strides))
    )


@conv_chain.command(when=_has_routines, frozen=["Filter"], strided=True)
def _record(
    recorder: Any,
    x: Any,
    residual: Any,
    lod_source: Any,
    filters: Sequence[Any],
    biases: Sequence[Any],
    slopes: Sequence[Any],
    *,
    layers: Sequence[ConvLayer],
    data_format: Layout,
    residual_last: bool,
) -> Any:
    channels_last, placed = data_format in CHANNELS_LAST, []
    filters = [each if isinstance(each, Tensor) else each.tensor for each in filters]
    source = Strided.of(x, channels_last)
    out = source.image
    for layer, weight, *vectors in zip(layers, filters, biases, slopes):
        if not (found := _place(out, layer, weight)):
            return NotImplemented
        placed.append(found)
        out = found[1]
        for vector, sizes in zip(vectors, [(out.channels,), (1, out.channels)]):
            if vector is not None and not (vector.is_contiguous() and vector.numel() in sizes):
                return NotImplemented
    finishes = [_finish(layer.activation, *rest) for layer, *rest in zip(layers, biases, slopes)]
    if residual is not None:
        if (
            residual.ndim != 4
            or (added := Strided.of(residual, channels_last)).image[1:] != out[1:]
        ):
            return NotImplemented
        slot: dict[str, Any] = {
            "last_addend" if residual_last else "residual": dense(recorder, added).address
        }
        finishes[-1] = finishes[-1]._replace(**slot)
    result, out = new_result(recorder, out, channels_last)
    placed[-1] = placed[-1][0], out
    if len(layers) == 1:
        for each in _one_layer(recorder, source, filters[0], layers[0], *placed[0], finishes[0]):
            recorder.launch(*each)
        return result
    steps = [
        separable.Step(
            _packed(weight, layer.groups),
            Placement(windows.before, layer.strides, windows.dilations),
            image,
            finish,
        )
        for layer, weight, (windows, image), finish in zip(layers, filters, placed, finishes)
    ]
    expand = None if layers[0].groups > 1 else steps.pop(0)
    image, project = dense(recorder, source), steps[1] if steps[1:] else None
    for each in separable.convolve(image, expand, steps[0], project, recorder):
        recorder.launch(*each)
    return result


@conv_chain.kernel("cpu", torch.float32, when=lambda x, *_, **__: x.dim() == 4)
def _conv_chain(x: Tensor, residual: Tensor | None, *others: Any, **attrs: Any) -> Tensor:
    _, filters, biases, slopes = others
    if needs_grad(x, residual, *filters, *biases, *slopes):
        return NotImplemented
    if not _has_routines(x, residual, None, filters, layers=attrs["layers"]):
        return NotImplemented
    return _record(Immediate(), x, residual, *others, **attrs)
