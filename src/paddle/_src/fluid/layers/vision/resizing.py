"""Layers that resize images, or move values between their channels, pixels and frames."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import integer_arguments
from paddle._src.fluid.layers.vision.windows import channel_axis

__all__ = [
    "image_resize",
    "image_resize_short",
    "interpolate",
    "maxout",
    "pixel_shuffle",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
    "temporal_shift",
]

Size = Sequence[int | Variable] | Variable | None
_RESAMPLED_AXES = {"BICUBIC": 2, "BILINEAR": 2, "NEAREST": 2, "TRILINEAR": 3}


def image_resize(
    input: Variable,
    out_shape: Size = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Resize images by interpolation.

    Args:
        input: Images, [N, C, H, W], or volumes for "TRILINEAR".
        out_shape: The new (height, width), as numbers or variables, or as one int32 variable.
        scale: A factor of the sizes, for when there is no `out_shape`.
        name: A prefix for the names of the variables that it creates.
        resample: "BILINEAR", "NEAREST" or "TRILINEAR".
        actual_shape: An int32 variable that overrides both `out_shape` and `scale`.
        align_corners: Line up the centers of the corner pixels.
        align_mode: Without `align_corners`, 0 lines up the edges of the images, as PyTorch does,
            and 1 their first pixels.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> layers.image_resize(fluid.data("x", [None, 3, 4, 6]), scale=1.5).shape
    (-1, 3, 6, 9)
    """
    if resample == "BICUBIC":
        raise ValueError("image_resize has no 'BICUBIC': use interpolate")
    options = resample, actual_shape, align_corners, align_mode, data_format
    return interpolate(input, out_shape, scale, name, *options)


def interpolate(
    input: Variable,
    out_shape: Size = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize`, whose `resample` may also be 'BICUBIC'. That has no `align_mode` 1.

    The other arguments are as in `image_resize`.
    """
    if resample not in _RESAMPLED_AXES:
        raise ValueError(f"resample must be one of {list(_RESAMPLED_AXES)}, not {resample!r}")
    axes, method = _RESAMPLED_AXES[resample], resample.lower()
    if len(input.shape) != axes + 2:
        raise ValueError(f"{resample} needs an input of {axes + 2} axes, not {len(input.shape)}")
    check_type("image_resize", "align_corners", align_corners, bool)
    channel_axis(data_format, axes)
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, not {align_mode!r}")
    layer = LayerHelper(f"{method}_interp", name=name)
    size = _by_scale(scale) if out_shape is None else _to_shape(layer, out_shape, axes)
    if actual_shape is not None:
        check_type("image_resize", "actual_shape", actual_shape, Variable)
        size["OutSize"] = actual_shape
    return layer.emit(
        layer.layer_type,
        X=input,
        interp_method=method,
        align_corners=align_corners,
        align_mode=align_mode,
        data_layout=data_format.replace("D", ""),
        **{"out_d": -1, "out_h": -1, "out_w": -1} | size,
    )


def _by_scale(scale: Any) -> dict[str, Any]:
    if isinstance(scale, Variable):
        return {"Scale": scale}
    if scale is None:
        raise ValueError("image_resize needs out_shape or scale")
    check_type("image_resize", "scale", scale, Real)
    if scale <= 0:
        raise ValueError(f"scale must be positive, not {scale}")
    return {"scale": scale}


def _to_shape(layer: LayerHelper, shape: Any, axes: int) -> dict[str, Any]:
    arguments = integer_arguments(shape, "out_shape", "OutSize", "SizeTensor", layer)
    if "out_shape" not in arguments:
        return arguments
    if len(shape) != axes:
        raise ValueError(f"out_shape must have {axes} sizes, not {len(shape)}")
    positive = all(isinstance(size, Variable) or size > 0 for size in shape)
    assert positive, f"the sizes in out_shape must be positive, not {shape}"
    sizes = map(int, arguments.pop("out_shape"))
    return arguments | dict(zip(("out_d", "out_h", "out_w")[-axes:], sizes))


def resize_bilinear(
    input: Variable,
    out_shape: Size = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize`, linearly along the height and the width.

    Args:
        input: Images, [N, C, H, W].
        out_shape: The new (height, width).
        scale: A factor of the sizes, for when there is no `out_shape`.
        name: A prefix for the names of the variables that it creates.
        actual_shape: An int32 variable that overrides both.
        align_corners: Output pixel i reads the input at `i * (size - 1) / (new_size - 1)`.
        align_mode: Without `align_corners`, 0 reads at `(i + 0.5) * size / new_size - 0.5`, and 1
            at `i * size / new_size`.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[[[0, 4]]]]))
    ...     print(layers.resize_bilinear(x, [1, 5]).numpy())
    [[[[0. 1. 2. 3. 4.]]]]
    """
    options = actual_shape, align_corners, align_mode, data_format
    return image_resize(input, out_shape, scale, name, "BILINEAR", *options)


def resize_trilinear(
    input: Variable,
    out_shape: Size = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Variable:
    """`image_resize` for volumes, linearly along each axis.

    The arguments are as in `image_resize`, with three sizes, and "NCDHW" or "NDHWC" as the format.
    """
    options = actual_shape, align_corners, align_mode, data_format
    return image_resize(input, out_shape, scale, name, "TRILINEAR", *options)


def resize_nearest(
    input: Variable,
    out_shape: Size = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize`, by copying the nearest pixel.

    Args:
        input: Images, [N, C, H, W].
        out_shape: The new (height, width).
        scale: A factor of the sizes, for when there is no `out_shape`.
        name: A prefix for the names of the variables that it creates.
        actual_shape: An int32 variable that overrides both.
        align_corners: Output pixel i copies `round(i * (size - 1) / (new_size - 1))`, and otherwise
            `floor(i * size / new_size)`.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[[[0, 4]]]]))
    ...     print(layers.resize_nearest(x, [1, 4]).numpy())
    [[[[0. 0. 4. 4.]]]]
    """
    options = actual_shape, align_corners, 1, data_format
    return image_resize(input, out_shape, scale, name, "NEAREST", *options)


def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Variable:
    """Resize images so that their shorter side is `out_short_len`, keeping the proportions.

    Args:
        input: [N, C, H, W], whose H and W are known.
        resample: "BILINEAR" or "NEAREST".

    >>> layers.image_resize_short(fluid.data("x", [None, 3, 4, 6]), 8).shape
    (-1, 3, 8, 12)
    """
    sizes = input.shape[2:]
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"the input must be NCHW, of known size, not {list(input.shape)}")
    factor = out_short_len / min(sizes)
    return image_resize(input, [int(size * factor + 0.5) for size in sizes], resample=resample)


@accepts_2018()
@checked(x=WIDE_FLOATS)
def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """The largest of each run of `groups` channels of the images `x`.

    Args:
        axis: That of the channels: 1, or 3 or -1 for channels last.

    >>> layers.maxout(fluid.data("x", [None, 6, 8, 8]), 3).shape
    (-1, 2, 8, 8)
    """
    return emit("maxout", name, X=x, groups=groups, axis=3 if axis == -1 else axis)


@checked(x=WIDE_FLOATS)
def pixel_shuffle(x: Variable, upscale_factor: int) -> Variable:
    """Enlarge images, by turning each run of `upscale_factor` squared channels into a square.

    Args:
        x: [N, C * f * f, H, W], which gives [N, C, H * f, W * f] for the factor f.

    >>> layers.pixel_shuffle(fluid.data("x", [None, 12, 8, 8]), 2).shape
    (-1, 3, 16, 16)
    """
    check_type("pixel_shuffle", "upscale_factor", upscale_factor, int)
    return emit("pixel_shuffle", X=x, upscale_factor=upscale_factor)


@checked(x=WIDE_FLOATS)
def temporal_shift(
    x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None
) -> Variable:
    """In clips of `seg_num` frames, delay one share of the channels and advance another.

    Args:
        x: Frames, [clips * seg_num, C, H, W]. The shape is kept.
        seg_num: The number of frames in a clip.
        shift_ratio: The first `C * shift_ratio` channels come from the frame before, and as many
            after them from the next one. Beyond a clip's ends are zeros.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]))
    ...     y = layers.temporal_shift(layers.reshape(x, [2, 4, 1, 1]), 2)
    ...     print(layers.flatten(y).numpy())
    [[0. 6. 3. 4.]
     [1. 0. 7. 8.]]
    """
    check_type("temporal_shift", "seg_num", seg_num, int)
    check_type("temporal_shift", "shift_ratio", shift_ratio, float)
    return emit("temporal_shift", name, X=x, seg_num=seg_num, shift_ratio=shift_ratio)
