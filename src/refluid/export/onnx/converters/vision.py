"""Convolution, pooling, normalisation and resizing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.converters.tensor import Parts, int_list
from refluid.export.onnx.symbols import OnnxValue
from refluid.ops.vision.layouts import CHANNELS_LAST
from refluid.ops.vision.normalization import uses_running_statistics
from refluid.ops.vision.windows import sliding_windows, transposed_windows

Sizes = tuple[int, ...]
_DYNAMIC_SIZE = "on images of no fixed size"


def _channels_first(x: OnnxValue, layout: str) -> OnnxValue:
    if layout not in CHANNELS_LAST:
        return x
    order = (0, x.rank - 1, *range(1, x.rank - 1))
    return replace(x.permute(*order), shape=tuple(x.shape[axis] for axis in order))


def _in_layout(x: OnnxValue, rank: int, layout: str) -> OnnxValue:
    return x.permute(0, *range(2, rank), 1) if layout in CHANNELS_LAST else x


def _per_channel(values: OnnxValue, rank: int) -> OnnxValue:
    return values.reshape(-1, *[1] * (rank - 2))


def _pads(
    x: OnnxValue,
    kernel: Sizes,
    strides: Sizes,
    paddings: Sizes,
    algorithm: str,
    ceil_mode: bool = False,
) -> list[int]:
    """ONNX's `pads`: the padding before each axis, then after each."""
    sizes = x.shape[2:]
    if ceil_mode or algorithm == "SAME":
        case = "with ceil_mode" if ceil_mode else "with SAME padding"
        refuse_if(-1 in sizes and max(strides) > 1, f"{case} and a stride {_DYNAMIC_SIZE}")
        sizes = tuple(width if size < 0 else size for size, width in zip(sizes, kernel))
        windows = sliding_windows(sizes, kernel, strides, paddings, algorithm, None, ceil_mode)
        return [*windows.before, *(max(after, 0) for after in windows.after)]
    if algorithm == "VALID":
        return [0] * 2 * len(sizes)
    return [*paddings] * 2 if len(paddings) == len(sizes) else [*paddings[::2], *paddings[1::2]]


@converts("conv2d", "depthwise_conv2d", "conv3d")
def convolution(
    x: OnnxValue,
    weight: OnnxValue,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    data_format: str,
) -> OnnxValue:
    x = _channels_first(x, data_format)
    window_args: dict[str, object] = {"auto_pad": "SAME_UPPER"}
    if padding_algorithm != "SAME":
        pads = _pads(x, weight.shape[2:], strides, paddings, padding_algorithm)
        window_args = {"pads": pads, "dilations": dilations}
    out = x.op("Conv", weight, strides=strides, group=groups, **window_args)
    return _in_layout(out, x.rank, data_format)


@converts("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def transposed_convolution(
    x: OnnxValue,
    weight: OnnxValue,
    *,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    dilations: Sizes,
    groups: int,
    output_size: Sizes,
    data_format: str,
) -> OnnxValue:
    x = _channels_first(x, data_format)
    sized = output_size or padding_algorithm == "SAME"
    refuse_if(sized and -1 in x.shape[2:], f"with output_size or SAME padding {_DYNAMIC_SIZE}")
    window_args = (strides, paddings, padding_algorithm, dilations, output_size)
    windows = transposed_windows(x.shape[2:], weight.shape[2:], *window_args)
    out = x.op(
        "ConvTranspose",
        weight,
        strides=strides,
        dilations=windows.dilations,
        group=groups,
        pads=[*windows.before, *(max(after, 0) for after in windows.after)],
        output_padding=[max(-after, 0) for after in windows.after],
    )
    return _in_layout(out, x.rank, data_format)


@converts("pool2d", "pool3d")
def pool(
    x: OnnxValue,
    *,
    pooling_type: str,
    ksize: Sizes,
    global_pooling: bool,
    adaptive: bool,
    strides: Sizes,
    paddings: Sizes,
    padding_algorithm: str,
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
) -> OnnxValue:
    x = _channels_first(x, data_format)
    kind = "MaxPool" if pooling_type == "max" else "AveragePool"
    if global_pooling and adaptive:
        out = x
    elif global_pooling or (adaptive and max(ksize) == 1):
        out = x.op(f"Global{kind}")
    elif adaptive:
        out = _adaptive_pool(x, ksize, "Max" if pooling_type == "max" else "Mean")
    else:
        pads = _pads(x, ksize, strides, paddings, padding_algorithm, ceil_mode)
        out = _pool(x, kind, ksize, strides, pads, exclusive)
    return _in_layout(out, x.rank, data_format)


@converts("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: OnnxValue,
    *,
    ksize: Sizes,
    global_pooling: bool,
    adaptive: bool,
    strides: Sizes,
    paddings: Sizes,
    used: list[bool],
) -> list[OnnxValue]:
    refuse_if(used[1], "where Mask is read")
    if global_pooling or adaptive:
        whole = [1] * (x.rank - 2)
        return [
            x
            if global_pooling and adaptive
            else _adaptive_pool(x, ksize if adaptive else whole, "Max")
        ]
    return [_pool(x, "MaxPool", ksize, strides, _pads(x, ksize, strides, paddings, ""), True)]


@converts()
def spp(x: OnnxValue, *, pyramid_height: int, pooling_type: str) -> OnnxValue:
    refuse_if(-1 in x.shape[2:], _DYNAMIC_SIZE)
    kind, levels = "MaxPool" if pooling_type == "max" else "AveragePool", []
    for bins in (2**level for level in range(pyramid_height)):
        kernel = tuple(math.ceil(size / bins) for size in x.shape[2:])
        spare = [width * bins - size for size, width in zip(x.shape[2:], kernel)]
        pads = [*((each + 1) // 2 for each in spare), *(each // 2 for each in spare)]
        levels.append(_pool(x, kind, kernel, kernel, pads, True).op("Flatten"))
    return levels[0].op("Concat", *levels[1:], axis=1)


def _pool(
    x: OnnxValue, kind: str, kernel: Sizes, strides: Sizes, pads: list[int], exclusive: bool
) -> OnnxValue:
    window = {"kernel_shape": kernel, "strides": strides}
    if all(pad < width for pad, width in zip(pads, [*kernel] * 2)):
        padding = {} if kind == "MaxPool" else {"count_include_pad": int(not exclusive)}
        return x.op(kind, pads=pads, **window, **padding)

    # ONNX has no window that holds only padding.
    def pooled(image: OnnxValue, pad_value: float) -> OnnxValue:
        return image.op("Pad", pads, pad_value, list(range(2, x.rank))).op(kind, **window)

    if kind == "MaxPool":
        return pooled(x, float(np.finfo(np.float32).min))
    if not exclusive:
        return pooled(x, 0)
    covered = pooled(x.builder.full(x.builder.integers(1, 1, x.sizes(2)), 1, x.dtype), 0)
    return pooled(x, 0) / covered.op("Max", 1 / math.prod(kernel))


def _adaptive_pool(x: OnnxValue, output: Sequence[int], reduction: str) -> OnnxValue:
    for axis, count in enumerate(output, 2):
        size = x.sizes(axis, axis + 1)
        bins = (
            x.part(axis, size * index / count, (size * (index + 1) + (count - 1)) / count)
            for index in range(count)
        )
        first, *rest = (each.reduce(reduction, axis, keep=True) for each in bins)
        x = first.op("Concat", *rest, axis=axis)
    return x


@converts(ignores=["momentum", "MomentumTensor"])
def batch_norm(
    x: OnnxValue,
    scale: OnnxValue,
    bias: OnnxValue,
    mean: OnnxValue,
    variance: OnnxValue,
    *,
    epsilon: float,
    is_test: bool,
    use_global_stats: bool,
    trainable_statistics: bool,
    data_layout: str,
) -> list[OnnxValue]:
    frozen = uses_running_statistics(is_test, use_global_stats, trainable_statistics)
    refuse_if(not frozen, "in training mode")
    image = _channels_first(x, data_layout)
    out = image.op("BatchNormalization", scale, bias, mean, variance, epsilon=epsilon)
    return [_in_layout(out, x.rank, data_layout), mean, variance]


@converts()
def affine_channel(
    x: OnnxValue, scale: OnnxValue, bias: OnnxValue, *, data_layout: str
) -> OnnxValue:
    if data_layout != "NCHW":
        return x * scale + bias
    return x * _per_channel(scale, x.rank) + _per_channel(bias, x.rank)


@converts()
def instance_norm(x: OnnxValue, scale: OnnxValue, bias: OnnxValue, *, epsilon: float) -> OnnxValue:
    rows = x.op("Reshape", [0, 0, -1])
    return rows.op("InstanceNormalization", scale, bias, epsilon=epsilon).reshape(x.sizes())


@converts()
def group_norm(
    x: OnnxValue,
    scale: OnnxValue | None,
    bias: OnnxValue | None,
    *,
    groups: int,
    epsilon: float,
    data_layout: str,
) -> OnnxValue:
    x = _channels_first(x, data_layout)
    refuse_if(x.shape[1] > 0 and x.shape[1] % groups, "with groups of unequal size")
    rows = x.op("Reshape", [0, groups, -1])
    out = rows.op("InstanceNormalization", np.ones(groups), np.zeros(groups), epsilon=epsilon)
    out = out.reshape(x.sizes())
    out = out * _per_channel(scale, x.rank) if scale else out
    return _in_layout(out + _per_channel(bias, x.rank) if bias else out, x.rank, data_layout)


@converts()
def lrn(
    x: OnnxValue, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> list[OnnxValue]:
    x = _channels_first(x, data_format)
    window = {"kernel_shape": [n, 1, 1], "pads": [n // 2, 0, 0, (n - 1) // 2, 0, 0]}
    means = (x * x).unsqueeze(1).op("AveragePool", count_include_pad=1, **window).squeeze(1)
    base = means * (alpha * n) + k
    return [_in_layout(each, 4, data_format) for each in (x * base.op("Pow", -beta), base)]


@converts()
def maxout(x: OnnxValue, *, groups: int, axis: int) -> OnnxValue:
    axis %= x.rank
    channels = x.sizes(axis, axis + 1) / groups
    return x.reshape(x.sizes(0, axis), channels, groups, x.sizes(axis + 1)).reduce("Max", axis + 1)


@converts()
def pixel_shuffle(x: OnnxValue, *, upscale_factor: int) -> OnnxValue:
    return x.op("DepthToSpace", blocksize=upscale_factor, mode="CRD")


@converts("bilinear_interp", "nearest_interp", "trilinear_interp")
def resize(
    x: OnnxValue,
    out_size: OnnxValue | None,
    size_parts: Parts,
    scale_tensor: OnnxValue | None,
    *,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: float,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    data_layout: str,
) -> OnnxValue:
    x, nearest = _channels_first(x, data_layout), interp_method == "nearest"
    refuse_if(x.dtype.kind != "f" and not nearest, "on integers")
    if out_size or size_parts or not (scale_tensor or scale > 0):
        listed = [out_d, out_h, out_w][2 - x.rank :]
        sizes = int_list(x.builder, listed, None if size_parts else out_size, size_parts)
        sizes = sizes.reshape(x.rank - 2)
    else:
        sizes = (x.sizes(2).cast("float32") * (scale_tensor or scale)).cast("int64")
    from_origin = "asymmetric" if nearest or align_mode else "pytorch_half_pixel"
    out = x.op(
        "Resize",
        None,
        None,
        [x.sizes(0, 2), sizes],
        mode="nearest" if nearest else "linear",
        coordinate_transformation_mode="align_corners" if align_corners else from_origin,
        nearest_mode="round_prefer_ceil" if align_corners else "floor",
    )
    return _in_layout(out, x.rank, data_layout)
