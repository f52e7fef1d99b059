"""Convolution of images, with bias, residual and activation. It prefers the channels last."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.kernels.dispatch import on_tape, tunable
from refluid.kernels.launch import Routine, address, contiguous, launch, threads_for
from refluid.kernels.products import pack_matrices
from refluid.kernels.rectifiers import IDENTITY, RELU, Rectifier

WINOGRAD = Routine("winograd.convolve")

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
# Winograd's transforms are not repaid by fewer channels, nor its larger filters by fewer tiles.
_FEWEST_CHANNELS, _FEWEST_TILES = 8, 4
_TILES_AT_ONCE = 24


class Placement(NamedTuple):
    """Where the windows fall, in the order that oneDNN takes it. Both ends get the padding."""

    padding: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    groups: int


class PackedFilter:
    """Filters that no longer change. Each kernel's layout of them is made on first use."""

    def __init__(self, original: Tensor) -> None:
        self.original = original
        self._blocked: dict[Placement, Tensor] = {}

    def blocked(self, placement: Placement, input_shape: Sequence[int]) -> Tensor:
        if placement not in self._blocked:
            reorder = torch.ops.mkldnn._reorder_convolution_weight
            self._blocked[placement] = reorder(self.original.detach(), *placement, input_shape)
        return self._blocked[placement]

    @cached_property
    def transformed(self) -> Tensor:
        """Each 3 by 3 filter evaluated at the 6 by 6 points of `native/winograd.py`."""
        near, far = math.sqrt(0.5), math.sqrt(2)
        points = 0.0, near, -near, far, -far
        rows = [
            [p**power / math.prod(p - q for q in points if q != p) for power in range(3)]
            for p in points
        ]
        along = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64)
        values = (
            torch.kron(along, along) @ self.original.permute(2, 3, 1, 0).reshape(9, -1).double()
        )
        return pack_matrices(list(values.float().reshape(36, -1, len(self.original))))


def channels_last(images: Tensor) -> Tensor:
    """The same [N, C, H, W] values, laid out as the processor's kernels like them."""
    if images.dim() == 4 and tunable(images):
        return images.contiguous(memory_format=torch.channels_last)
    return images


def convolve(
    x: Tensor,
    weight: Tensor | PackedFilter,
    placement: Placement,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    rectifier: Rectifier = IDENTITY,
) -> Tensor:
    """`rectifier(conv2d(x, weight) + bias + residual)`, for `x` of shape [N, C, H, W]."""
    filters = weight.original if isinstance(weight, PackedFilter) else weight
    tensors = x, filters, bias, residual
    if isinstance(weight, PackedFilter) and tunable(*tensors) and not on_tape(*tensors):
        shape = _result_shape(x, filters, placement)
        # Whatever does not fit is left for torch to broadcast or to refuse.
        fits = shape and (bias is None or bias.shape == shape[1:2])
        if shape and fits and (residual is None or residual.shape == shape):
            x, residual = channels_last(x), None if residual is None else channels_last(residual)
            if _suits_winograd(filters, placement, shape):
                return _winograd(x, weight, placement, contiguous(bias), residual, rectifier, shape)
            if _HAS_ONEDNN:
                return _onednn(x, weight, placement, contiguous(bias), residual, rectifier)
    padding, strides, dilations, groups = placement
    out = torch.conv2d(x, filters, bias, strides, padding, dilations, groups)
    return rectifier.finish(out, residual)


def _result_shape(x: Tensor, filters: Tensor, placement: Placement) -> tuple[int, ...] | None:
    """None, if the result is empty or there is none."""
    if not (x.dim() == filters.dim() == 4 and x.numel()):
        return None
    (count, channels, *sizes), (outputs, inputs, *window) = x.shape, filters.shape
    sizes = [
        (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
        for size, width, padding, stride, dilation in zip(sizes, window, *placement[:3])
    ]
    fits = channels == inputs * placement.groups and min(outputs, *sizes) > 0
    return (count, outputs, *sizes) if fits else None


def _onednn(
    x: Tensor,
    weight: PackedFilter,
    placement: Placement,
    bias: Tensor | None,
    residual: Tensor | None,
    rectifier: Rectifier,
) -> Tensor:
    fused = torch.ops.mkldnn._convolution_pointwise
    arguments = weight.blocked(placement, x.shape), bias, *placement
    if residual is not None:
        # After a sum, torch offers only a relu.
        if rectifier == RELU:
            return fused.binary(x, residual, *arguments, "add", 1.0, "relu", [], "")
        out = fused.binary(x, residual, *arguments, "add", 1.0, None, [], "")
        return rectifier.finish(out, None)
    if rectifier.cap != math.inf:
        return fused.default(x, *arguments, "hardtanh", [0.0, rectifier.cap], "")
    if 0 < rectifier.slope < 1:
        return fused.default(x, *arguments, "leaky_relu", [rectifier.slope], "")
    return fused.default(x, *arguments, "relu" if rectifier == RELU else "none", [], "")


def _tile_count(shape: Sequence[int]) -> int:
    return shape[0] * math.ceil(shape[2] / 4) * math.ceil(shape[3] / 4)


def _suits_winograd(filters: Tensor, placement: Placement, shape: Sequence[int]) -> bool:
    outputs, inputs, *window = filters.shape
    plain = (
        window == [3, 3] and max(*placement.strides, *placement.dilations, placement.groups) == 1
    )
    return (
        plain and min(outputs, inputs) >= _FEWEST_CHANNELS and _tile_count(shape) >= _FEWEST_TILES
    )


def _winograd(
    x: Tensor,
    weight: PackedFilter,
    placement: Placement,
    bias: Tensor | None,
    residual: Tensor | None,
    rectifier: Rectifier,
    shape: Sequence[int],
) -> Tensor:
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    inputs, outputs, tiles = x.shape[1], shape[1], _tile_count(shape)
    source = x.data_ptr(), *x.shape[1:], *placement.padding
    target = out.data_ptr(), *shape[1:], address(bias), address(residual), *rectifier
    rest = _TILES_AT_ONCE, weight.transformed.data_ptr(), *source, *target
    parts = min(threads_for(36 * tiles * inputs * outputs), math.ceil(tiles / 6))
    spans = pairwise(tiles * part // parts for part in range(parts + 1))
    scratch = 37 * _TILES_AT_ONCE * (inputs + outputs + 32) + outputs + 16
    launch([WINOGRAD.call(*span, *rest) for span in spans], scratch)
    return out
