"""Resizes images and volumes, by the nearest pixel, or linearly or cubically along each axis."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.vision.layouts import (
    Layout,
    channel_count,
    channels_first,
    image_sizes,
    image_spec,
    in_layout,
)

Method = Literal["bicubic", "bilinear", "nearest", "trilinear"]
# Where a result's pixel centres fall: corner on corner, edge on edge, or first on first.
Alignment = Literal["corners", "edges", "origin"]


def _scaled_sizes(sizes: Sequence[int], scale: float) -> list[int]:
    return [-1 if size < 0 else int(np.float32(size * scale)) for size in sizes]


def _source_coordinates(
    size: int, new_size: int, alignment: Alignment, device: torch.device
) -> Tensor:
    """The position in the input of each output. Single precision decides ties, as in Fluid."""
    coordinates = torch.arange(new_size, dtype=torch.float32, device=device)
    if new_size == 1:
        return coordinates
    if alignment == "corners":
        return coordinates * ((size - 1) / (new_size - 1))
    if alignment == "edges":
        step = float(np.float32(size / new_size))
        return ((coordinates.double() + 0.5) * step - 0.5).clamp(min=0).float()
    return coordinates * (size / new_size)


def _select(x: Tensor, axis: int, coordinates: Tensor) -> Tensor:
    coordinates = coordinates.long().clamp(max=x.shape[axis] - 1)
    if x.stride(1) == 1:
        return x.movedim(1, -1).index_select(axis - 1, coordinates).movedim(-1, 1)
    return x.index_select(axis, coordinates)


def _nearest(x: Tensor, sizes: list[int], alignment: Alignment) -> Tensor:
    if alignment != "corners":
        return F.interpolate(x, sizes, mode="nearest")
    for axis, new_size in enumerate(sizes, 2):
        x = _select(
            x, axis, _source_coordinates(x.shape[axis], new_size, alignment, x.device) + 0.5
        )
    return x


def _linear(x: Tensor, sizes: list[int], alignment: Alignment, method: Method) -> Tensor:
    # Torch's positions have the precision of the pixels, and Fluid's are always single.
    same_positions = alignment == "corners" or (alignment == "edges" and 1 not in sizes)
    if same_positions and x.dtype == torch.float32:
        return F.interpolate(x, sizes, mode=method, align_corners=alignment == "corners")
    for axis, new_size in enumerate(sizes, 2):
        coordinates = _source_coordinates(x.shape[axis], new_size, alignment, x.device)
        weight = coordinates.frac().to(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = torch.lerp(
            _select(x, axis, coordinates), _select(x, axis, coordinates.floor() + 1), weight
        )
    return x


def _cubic(x: Tensor, sizes: list[int], align_corners: bool) -> Tensor:
    """Keys's kernel with a = -0.75, over pixels that repeat at the borders."""
    for axis, new_size in enumerate(sizes, 2):
        size, places = x.shape[axis], torch.arange(new_size, device=x.device)
        step = (size - align_corners) / (new_size - align_corners) if new_size > 1 else 0.0
        if align_corners:
            places = (places.float() * step).to(x.dtype)
        else:
            places = ((places.double() + 0.5) * float(np.float32(step)) - 0.5).to(x.dtype)
        total = x.new_zeros(())
        for tap in (-1, 0, 1, 2):
            pixels = places.floor() + tap
            d = (places - pixels).abs().reshape(-1, *[1] * (x.ndim - 1 - axis))
            near, far = (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2
            total = total + _select(x, axis, pixels.clamp(min=0)) * (near if tap in (0, 1) else far)
        x = total
    return x


def _linear_uint8(x: Tensor, sizes: list[int], alignment: Alignment) -> Tensor:
    """Fluid cuts the fractions off, so only its own order of rounding gives its numbers."""
    coordinates = [
        _source_coordinates(*pair, alignment, x.device) for pair in zip(x.shape[2:], sizes)
    ]
    total = torch.zeros((), device=x.device)
    for corner in itertools.product((0, 1), repeat=len(sizes)):
        term, corner = x, corner[::-1] if len(sizes) == 2 else corner
        for axis, (far, along) in enumerate(zip(corner, coordinates), 2):
            weight = along.frac() if far else 1 - along.frac()
            term = _select(term, axis, along.floor() + far)
            term = term * weight.reshape(-1, *[1] * (x.ndim - 1 - axis))
        total = total + term
    return total.to(x.dtype)


def _interpolate_shape(
    x: VarSpec,
    out_size: VarSpec | None,
    size_tensor: list[VarSpec] | None,
    scale_tensor: VarSpec | None,
    *,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: float,
    interp_method: Method,
    data_layout: Layout,
) -> VarSpec:
    axes = 3 if interp_method == "trilinear" else 2
    sizes = image_sizes(x.shape, data_layout, axes)
    new_sizes = [out_d, out_h, out_w][-axes:]
    if size_tensor:
        require(len(size_tensor) == axes, f"SizeTensor must be {axes} variables")
    elif scale_tensor:
        new_sizes = [-1] * axes
    elif scale > 0:
        new_sizes = _scaled_sizes(sizes, scale)
    declared = [size if size > 0 else -1 for size in new_sizes]
    out = image_spec(x, channel_count(x.shape, data_layout), declared, data_layout)
    return replace(out, lod_level=0)


def resized(
    old: Sequence[int],
    out_size: Tensor | None,
    size_tensor: list[Tensor] | None,
    scale_tensor: Tensor | None,
    scale: float,
    fixed: list[int],
) -> list[int]:
    factor = scale if scale_tensor is None else scale_tensor.item()
    sizes = _scaled_sizes(old, factor) if factor > 0 else fixed[-len(old) :]
    sizes = int_list(sizes, out_size, size_tensor)
    if len(sizes) != len(old) or min(sizes) <= 0:
        raise EnforceNotMet(f"the new size must be {len(old)} positive numbers, not {sizes}")
    return sizes


def resize(
    images: Ragged,
    out_size: Tensor | None,
    size_tensor: list[Tensor] | None,
    scale_tensor: Tensor | None,
    *,
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: float = 0.0,
    interp_method: Method = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
    data_layout: Layout = "NCHW",
) -> Ragged:
    """Resize to the first that is given of SizeTensor, OutSize, Scale, `scale` and `out_*`.

    Only OutSize keeps the LoD.
    """
    x, out_size = channels_first(images.rows, data_layout), None if size_tensor else out_size
    given = out_size, size_tensor, scale_tensor
    sizes = resized(x.shape[2:], *given, scale, [out_d, out_h, out_w])
    alignment: Alignment = "corners" if align_corners else "origin" if align_mode else "edges"
    if interp_method == "nearest":
        out = _nearest(x, sizes, alignment)
    elif interp_method == "bicubic":
        require(x.is_floating_point(), "bicubic resizing takes floating-point images")
        out = _cubic(x, sizes, align_corners)
    elif x.is_floating_point():
        out = _linear(x, sizes, alignment, interp_method)
    else:
        out = _linear_uint8(x, sizes, alignment)
    return Ragged(in_layout(out, data_layout), NO_LOD if out_size is None else images.lod)


for _method in ("bicubic", "bilinear", "nearest", "trilinear"):
    operator(
        "X, OutSize, SizeTensor, Scale -> Out",
        name=f"{_method}_interp",
        infer=_interpolate_shape,
        sized_by=["OutSize", "SizeTensor", "Scale"],
        no_grad=["OutSize", "SizeTensor", "Scale"],
    )(resize)
