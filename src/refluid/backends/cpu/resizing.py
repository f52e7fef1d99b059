"""Nearest and bilinear resizing of images with their channels last."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.images import (
    Image,
    Strided,
    dense,
    extra_scratch,
    new_result,
    row_spans,
    suits_kernel,
)
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import NativeRoutine
from refluid.core.primitive import REGISTRY
from refluid.core.signatures import apply_rule
from refluid.core.values import Ragged
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.vision.interpolate import resized
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout
from refluid.ops.vision.resampling import resample, resampled

RESIZE = NativeRoutine("resizing.resize")

_SIZES = ["OutSize", "SizeTensor", "Scale"]


def _resize(
    recorder: Any,
    x: Any,
    channels_last: bool,
    sizes: Sequence[int],
    steps: Sequence[float],
    linear: bool,
    align_corners: bool,
    align_mode: int,
) -> Any:
    image = dense(recorder, Strided.of(x, channels_last))
    out = Image(0, image.batch, sizes[0], sizes[1], image.channels)
    result, out = new_result(recorder, out, channels_last)
    if linear:
        shifts = (0.0, 0.0) if align_corners or align_mode else (0.5, -0.5)
    else:
        shifts = 0.0, 0.5 * align_corners
    rest = image.address, *image[2:], out.address, *sizes, *steps, *shifts, linear
    chains = [RESIZE.call(*span, *rest) for span in row_spans(out, 8 * out.size)]
    recorder.launch(chains, extra_scratch(3 * out.width))
    return result


def _has_fixed_sizes(x: VarSpec, *sizes: Any, **attrs: Any) -> bool:
    method = attrs.get("interp_method", attrs.get("method"))
    return x.rank == 4 and not any(sizes) and method in ("bilinear", "linear", "nearest")


def _record_interp(
    recorder: Any,
    images: Ragged,
    out_size: Tensor | None,
    size_tensor: list[Tensor] | None,
    scale_tensor: Tensor | None,
    *,
    out_h: int,
    out_w: int,
    scale: float,
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    data_layout: Layout,
) -> Ragged:
    channels_last, out_size = data_layout in CHANNELS_LAST, None if size_tensor else out_size
    old = Strided.of(images.rows, channels_last).shape[2:]
    sizes = resized(old, out_size, size_tensor, scale_tensor, scale, [out_h, out_w])
    steps = [
        (size - align_corners) / (new - align_corners) if new > 1 else 0.0
        for size, new in zip(old, sizes)
    ]
    method = interp_method == "bilinear", align_corners, align_mode
    out = _resize(recorder, images.rows, channels_last, sizes, steps, *method)
    return Ragged(out, NO_LOD if out_size is None else images.lod)


def _interp(images: Ragged, *sizes: Any, **attrs: Any) -> Ragged:
    known = attrs["interp_method"] in ("bilinear", "nearest")
    if not (known and suits_kernel(images.rows, attrs["data_layout"])):
        return NotImplemented
    return apply_rule(_record_interp, [Immediate(), images, *sizes], attrs)


for _op in REGISTRY["bilinear_interp"], REGISTRY["nearest_interp"]:
    _op.command(when=_has_fixed_sizes, strided=True)(_record_interp)
    _op.kernel("cpu", torch.float32, exempt=_SIZES)(_interp)


@resample.command(when=_has_fixed_sizes, strided=True)
def _record_resample(
    recorder: Any,
    x: Any,
    out_size: Tensor | None,
    size_parts: list[Tensor] | None,
    scale_tensor: Tensor | None,
    *,
    sizes: Sequence[int],
    scale: Sequence[float],
    method: str,
    align_corners: bool,
    align_mode: int,
) -> Any:
    given = out_size, size_parts, scale_tensor
    sizes, steps = resampled(x.shape[2:], *given, sizes, scale, align_corners)
    if tuple(sizes) == x.shape[2:]:
        return x
    return _resize(recorder, x, False, sizes, steps, method == "linear", align_corners, align_mode)


@resample.kernel("cpu", torch.float32, exempt=_SIZES)
def _resample(x: Tensor, *sizes: Any, **attrs: Any) -> Tensor:
    if attrs["method"] == "cubic" or not suits_kernel(x, "NCHW"):
        return NotImplemented
    return _record_resample(Immediate(), x, *sizes, **attrs)
