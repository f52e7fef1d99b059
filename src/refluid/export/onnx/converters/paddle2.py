"""Operators that only PaddlePaddle 2's models hold, or that mostly those do."""

from collections.abc import Sequence

import numpy as np

from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.converters.tensor import Parts, Shape, int_list
from refluid.export.onnx.symbols import OnnxValue

# For each of ONNX's gates, its place among Paddle's.
_GATE_ORDERS = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2], "RNN": [0]}


@converts()
def to_scalar(x: OnnxValue) -> OnnxValue:
    return x.reshape() if x.rank == 1 and x.shape[0] <= 1 else x


@converts()
def size(x: OnnxValue) -> OnnxValue:
    return x.sizes().reduce("Prod", 0, keep=True)


@converts()
def expand_v2(x: OnnxValue, whole: OnnxValue | None, parts: Parts, *, shape: Shape) -> OnnxValue:
    return x.op("Expand", int_list(x.builder, shape or [1], whole, parts).op("Abs"))


@converts()
def matmul_v2(x: OnnxValue, y: OnnxValue, *, trans_x: bool, trans_y: bool) -> OnnxValue:
    left, right = (
        each.permute(*range(each.rank - 2), each.rank - 1, each.rank - 2)
        if flipped and each.rank > 1
        else each
        for each, flipped in ((x, trans_x), (y, trans_y))
    )
    return (left @ right).reshape(1) if x.rank == y.rank == 1 else left @ right


@converts()
def einsum(operands: list[OnnxValue], *, equation: str) -> OnnxValue:
    out = operands[0].op("Einsum", *operands[1:], equation=equation)
    return out.reshape(1) if equation.endswith("->") else out


@converts()
def take_along_axis(x: OnnxValue, index: OnnxValue, *, axis: int) -> OnnxValue:
    return x.op("GatherElements", index, axis=axis)


@converts()
def index_select(x: OnnxValue, index: OnnxValue, *, dim: int) -> OnnxValue:
    return x.take(index.reshape(-1), dim)


@converts()
def scatter(x: OnnxValue, ids: OnnxValue, updates: OnnxValue) -> OnnxValue:
    rows = ids.cast("int64").reshape(-1, *[1] * (x.rank - 1)).op("Expand", updates.sizes())
    return x.op("ScatterElements", rows, updates)


@converts()
def roll(x: OnnxValue, *, shifts: Shape, dims: Shape) -> OnnxValue:
    for shift, axis in zip(shifts, [each % x.rank for each in dims]):
        size = x.sizes(axis, axis + 1)
        x = x.take((size.arange() - shift).op("Mod", size), axis)
    return x


@converts()
def meshgrid(vectors: list[OnnxValue]) -> list[OnnxValue]:
    shape, count = vectors[0].builder.integers(*(each.sizes() for each in vectors)), len(vectors)
    return [
        each.reshape(-1, *[1] * (count - 1 - axis)).op("Expand", shape)
        for axis, each in enumerate(vectors)
    ]


@converts()
def shuffle_channel(x: OnnxValue, *, group: int) -> OnnxValue:
    groups = x.reshape(x.sizes(0, 1), group, x.sizes(1, 2) / group, x.sizes(2))
    return groups.permute(0, 2, 1, 3, 4).reshape(x.sizes())


@converts(ignores=["epsilon"])
def p_norm(x: OnnxValue, *, porder: float, axis: int, keepdim: bool) -> OnnxValue:
    refuse_if(porder not in (1, 2), f"with porder={porder}")
    return x.reduce(f"L{porder:.0f}", axis % x.rank, keep=keepdim or x.rank == 1)


@converts()
def expm1(x: OnnxValue) -> OnnxValue:
    return (x * 0.5).op("Tanh") * (x.op("Exp") + 1)


@converts()
def pad3d(
    x: OnnxValue,
    given: OnnxValue | None,
    *,
    paddings: Shape,
    mode: str,
    value: float,
    data_format: str,
) -> OnnxValue:
    refuse_if(mode == "circular", "in circular mode")
    sides = int_list(x.builder, paddings, given, None).take(x.builder.integers(0, 2, 4, 1, 3, 5))
    axes = [data_format.index(name) for name in "WHD"]
    return x.op("Pad", sides, value, axes, mode="edge" if mode == "replicate" else mode)


@converts()
def grid_sample(
    x: OnnxValue, grid: OnnxValue, *, mode: str, padding_mode: str, align_corners: bool
) -> OnnxValue:
    refuse_if(x.rank != 4, "on volumes")
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(align_corners)}
    return x.op("GridSample", grid, **options)


@converts()
def resample(
    x: OnnxValue,
    out_size: OnnxValue | None,
    size_parts: Parts,
    *,
    sizes: Shape,
    scale: Sequence[float],
    method: str,
    align_corners: bool,
    align_mode: int,
) -> OnnxValue:
    centered = method == "cubic" or (method == "linear" and not align_mode)
    unaligned = "pytorch_half_pixel" if centered else "asymmetric"
    options = {
        "mode": method,
        "coordinate_transformation_mode": "align_corners" if align_corners else unaligned,
        "nearest_mode": "round_prefer_ceil" if align_corners else "floor",
    }
    if scale and not size_parts:
        refuse_if(out_size, "with both a scale and a size")
        scales = np.array([1, 1, *np.broadcast_to(scale, x.rank - 2)], "float32")
        return x.op("Resize", None, x.builder.constant(scales), **options)
    new_sizes = int_list(x.builder, sizes, None if size_parts else out_size, size_parts)
    return x.op("Resize", None, None, [x.sizes(0, 2), new_sizes], **options)


@converts()
def rnn(
    x: OnnxValue,
    states: list[OnnxValue],
    weights: list[OnnxValue],
    lengths: OnnxValue | None,
    *,
    mode: str,
    hidden_size: int,
    num_layers: int,
    is_bidirec: bool,
) -> tuple[OnnxValue, list[OnnxValue]]:
    arrays = [each.array for each in weights if each.array is not None]
    refuse_if(len(arrays) < len(weights), "with weights that vary")
    (kind, _, activation), directions = mode.partition("_"), 1 + is_bidirec
    order = _GATE_ORDERS[kind]
    parts = [each.reshape(len(order), -1)[order].reshape(each.shape) for each in arrays]
    options: dict[str, object] = {"hidden_size": hidden_size}
    options["direction"] = "bidirectional" if is_bidirec else "forward"
    if kind == "GRU":
        options["linear_before_reset"] = 1
    if activation:
        options["activations"] = [activation.capitalize()] * directions
    last, steps = [], lengths and lengths.cast("int32")
    for first in range(0, num_layers * directions, directions):
        own, biases = (parts[at + 2 * first :][: 2 * directions] for at in (0, len(parts) // 2))
        stacked = np.stack(own[::2]), np.stack(own[1::2]), np.reshape(biases, (directions, -1))
        initial = [each.part(0, first, first + directions) for each in states]
        inputs = [x, *map(x.builder.constant, stacked), steps, *initial]
        out, *ends = x.builder.node(kind, inputs, [x.dtype] * (1 + len(states)), **options)
        x = out.permute(0, 2, 1, 3).reshape(x.sizes(0, 2), directions * hidden_size)
        if steps:
            ends = [end.where(steps.unsqueeze(1) > 0, old) for end, old in zip(ends, initial)]
        last.append(ends)
    return x, [head.op("Concat", *rest, axis=0) for head, *rest in zip(*last)]
