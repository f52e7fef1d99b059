"""Simulated quantization: floats that hold whole numbers, and the scales that map them back.

Gradients go straight through: quantizing and then dequantizing has the derivative 1, also where
a value is clipped.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import floats
from refluid.core.primitive import operator
from refluid.core.shapes import like_input, sizes_fit
from refluid.errors import require
from refluid.ir import VarSpec, VarType
from refluid.ops.autodiff.surrogates import with_gradient_of

_AverageSpecs = tuple[VarSpec, VarSpec, VarSpec, VarSpec]
_Averaged = tuple[Tensor, Tensor, Tensor, Tensor]


def max_level(bits: int) -> int:
    """The greatest whole number that a value of so many bits is mapped to."""
    require(1 <= bits <= 16, f"the number of bits must be from 1 to 16, not {bits}")
    return 2 ** (bits - 1) - 1


def _abs_max(x: Tensor) -> Tensor:
    require(x.numel() > 0, "X is empty")
    return x.detach().abs().amax().view(1)


def _nonzero(scale: Tensor) -> Tensor:
    """Both directions take a scale of 0 as 1 in their gradients, so that weights of 0 learn."""
    return torch.where(scale > 1e-30, scale, 1)


def _levels(x: Tensor, scale: Tensor, bits: int) -> Tensor:
    return (
        x.detach().clamp(-scale, scale) * (_nonzero(scale).reciprocal() * max_level(bits))
    ).round()


def _quantize(x: Tensor, scale: Tensor, bits: int) -> Tensor:
    levels = _levels(x, scale, bits)
    if not x.requires_grad:
        return levels
    return with_gradient_of(x * (max_level(bits) / _nonzero(scale)), levels)


def _dequantize(x: Tensor, scale: Tensor, max_range: float) -> Tensor:
    values = x * scale / max_range
    return (
        with_gradient_of(x * (_nonzero(scale) / max_range), values) if x.requires_grad else values
    )


def _along(axis: int, scales: Tensor, x: Tensor) -> Tensor:
    return scales.reshape(-1, *[1] * (x.dim() - axis - 1))


def _one_scale_shape(x: VarSpec) -> tuple[VarSpec, VarSpec]:
    return floats(x), VarSpec((1,), x.dtype)


@operator("X -> Out, OutScale", infer=_one_scale_shape, lod_from={"Out": "X"})
def fake_quantize_abs_max(x: Tensor, *, bit_length: int = 8) -> tuple[Tensor, Tensor]:
    """round(x / scale * (2^(bits - 1) - 1)), where the scale is the greatest magnitude."""
    scale = _abs_max(x)
    return _quantize(x, scale, bit_length), scale


def _channel_scales_shape(x: VarSpec) -> tuple[VarSpec, VarSpec]:
    return floats(x), VarSpec(x.shape[:1], x.dtype)


@operator("X -> Out, OutScale", infer=_channel_scales_shape, lod_from={"Out": "X"})
def fake_channel_wise_quantize_abs_max(x: Tensor, *, bit_length: int = 8) -> tuple[Tensor, Tensor]:
    """`fake_quantize_abs_max` of each slice along axis 0."""
    require(x.numel() > 0, "X is empty")
    scales = x.detach().abs().reshape(len(x), -1).amax(1)
    return _quantize(x, _along(0, scales, x), bit_length), scales


def _range_shape(x: VarSpec, *, window_size: int) -> tuple[VarSpec, VarSpec, VarSpec]:
    require(window_size > 0, "window_size must be positive")
    return *_one_scale_shape(x), VarSpec((window_size,), x.dtype)


@operator(
    "X, InScale, Iter, @OutScales -> Out, OutScale, OutScales",
    infer=_range_shape,
    lod_from={"Out": "X"},
    no_grad=["InScale", "Iter", "OutScales"],
)
def fake_quantize_range_abs_max(
    x: Tensor,
    scale: Tensor,
    step: Tensor | None,
    window: Tensor | None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Quantize by the greatest magnitude of the last `window_size` steps."""
    scale = scale.reshape(1)
    window = x.new_zeros(window_size) if window is None else window
    require(window.shape == (window_size,), f"OutScales must hold {window_size} values")
    if not is_test:
        require(step is not None, "Iter is needed in training")
        assert step is not None
        step, current = step.reshape(1).to(x.device, torch.int64), _abs_max(x)
        leaves = (window[step % window_size] - scale).abs() < 1e-6
        window = window.index_copy(0, step % window_size, current)
        filled = torch.arange(window_size, device=x.device) < step.clamp(min=1)
        kept = torch.where(leaves, _abs_max(window * filled), scale)
        scale = torch.where(scale < current, current, kept)
    return _quantize(x, scale, bit_length), scale, window


def _average_shape(x: VarSpec) -> _AverageSpecs:
    x, scale = _one_scale_shape(x)
    return x, scale, scale, scale


def _moving_average(
    x: Tensor, scale: Tensor, total: Tensor | None, count: Tensor | None, rate: float, is_test: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The next scale, with the decayed count and sum of magnitudes whose quotient it is."""
    scale = scale.reshape(1)
    if total is None or count is None:
        require(is_test, "InAccum and InState are needed in training")
        return scale, torch.ones_like(scale), scale
    total, count = total.reshape(1), count.reshape(1)
    if is_test:
        return scale, count, total
    total, count = rate * total + _abs_max(x), rate * count + 1
    return total / count, count, total


_averaging_op = operator(
    "X, InScale, InAccum, InState -> Out, OutScale, OutState, OutAccum",
    infer=_average_shape,
    lod_from={"Out": "X"},
    no_grad=["InScale", "InAccum", "InState"],
)


@_averaging_op
def fake_quantize_moving_average_abs_max(
    x: Tensor,
    scale: Tensor,
    total: Tensor | None,
    count: Tensor | None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
) -> _Averaged:
    """Quantize by a moving average of each step's greatest magnitude."""
    state = _moving_average(x, scale, total, count, moving_rate, is_test)
    return _quantize(x, state[0], bit_length), *state


@_averaging_op
def fake_quantize_dequantize_moving_average_abs_max(
    x: Tensor,
    scale: Tensor,
    total: Tensor | None,
    count: Tensor | None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
) -> _Averaged:
    """Round to the nearest value that `fake_quantize_moving_average_abs_max` can represent."""
    state = _moving_average(x, scale, total, count, moving_rate, is_test)
    rounded = _levels(x, state[0], bit_length) * (state[0] / max_level(bit_length))
    return with_gradient_of(x, rounded) if x.requires_grad else rounded, *state


@operator(
    "X, InAccum, InState, @OutScale -> Out, OutScale, OutState, OutAccum",
    infer=_average_shape,
    lod_from={"Out": "X"},
    no_grad=["InAccum", "InState", "OutScale"],
)
def moving_average_abs_max_scale(
    x: Tensor,
    total: Tensor | None,
    count: Tensor | None,
    scale: Tensor | None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> _Averaged:
    """Pass X on, and keep a moving average of its greatest magnitude."""
    scale = x.new_zeros(1) if scale is None else scale
    return x, *_moving_average(x, scale, total, count, moving_rate, is_test)


@operator("X, Scale -> Out", infer=like_input, lod_from="X", no_grad=["Scale"])
def fake_dequantize_max_abs(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    """Map quantized values from [-max_range, max_range] back to [-scale, scale]."""
    return _dequantize(x, scale.reshape(()), max_range)


@operator("X, Scales -> Out", infer=like_input, lod_from="X", no_grad=["Scales"])
def fake_channel_wise_dequantize_max_abs(
    x: Tensor, scales: list[Tensor], *, quant_bits: Sequence[int] = (8,)
) -> Tensor:
    """Dequantize a weight by its scales along axis 0.

    With a second, single scale, X is a convolution of quantized values, with channels on axis 1.
    """
    axis = len(scales) - 1
    require(axis in (0, 1), "Scales must be one or two variables")
    require(len(quant_bits) > axis, "quant_bits needs a number for each of Scales")
    fits = x.dim() > axis and scales[0].numel() == x.shape[axis]
    require(fits, f"the first of Scales needs a value for each slice of X along axis {axis}")
    require(not axis or scales[1].numel() == 1, "the second of Scales must be one value")
    scale = scales[0] * scales[1].reshape(()) if axis else scales[0]
    return _dequantize(x, _along(axis, scale, x), prod(map(max_level, quant_bits[: axis + 1])))


def _from_int8_shape(x: VarSpec) -> VarSpec:
    if x.dtype is not VarType.INT8:
        raise TypeError(f"it takes int8 values, not {x.dtype.numpy}")
    return x.with_dtype(VarType.FP32)


@operator("X, Scale -> Out", infer=_from_int8_shape, lod_from="X", no_grad=True)
def dequantize_abs_max(x: Tensor, scale: Tensor, *, max_range: float) -> Tensor:
    """Map int8 values from [-max_range, max_range] to [-scale, scale]."""
    return x.float() * scale.reshape(()).float() / max_range


@operator("X, Dict -> Out", infer=_from_int8_shape, lod_from="X", no_grad=True)
def dequantize_log(x: Tensor, table: Tensor) -> Tensor:
    """The low seven bits of each int8 index a table of magnitudes, and the top bit is the sign."""
    indices = x.long() & 127
    indices = checked_indices("value", indices, table.numel())
    magnitudes = table.flatten().float()[indices]
    return torch.where(x < 0, -magnitudes, magnitudes)


def _lookup_shape(table: VarSpec, ids: VarSpec) -> VarSpec:
    require(table.dtype is VarType.FP32, "W must be float32")
    require(table.rank == 2 and table.shape[1] not in (0, 1), "W needs at least two columns")
    require(sizes_fit(ids.shape[-1], 1), "the last axis of Ids must be 1")
    return table.with_shape(*ids.shape[:-1], -1 if table.shape[1] < 0 else 4 * table.shape[1] - 8)


@operator("W, Ids -> Out", infer=_lookup_shape, lod_from="Ids", no_grad=True)
def lookup_table_dequant(table: Tensor, ids: Tensor, *, padding_idx: int = -1) -> Tensor:
    """Look up rows that hold a minimum, a maximum, and then four byte-sized levels to a float."""
    ids = ids.squeeze(-1)
    padding = (ids == padding_idx) & (padding_idx != -1)
    ids = ids.masked_fill(padding, 0)
    ids = checked_indices("id", ids, len(table))
    rows = table[ids]
    low, high, levels = rows[..., :1], rows[..., 1:2], rows.view(torch.uint8)[..., 8:]
    return ((high - low) / 256 * levels + low).masked_fill(padding[..., None], 0)
