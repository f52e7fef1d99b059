"""Operators that move values between channels, pixels and frames."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import product
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.vision.layouts import image_sizes


def _exact_div(size: int, what: str, divisor: int) -> int:
    divisible = divisor > 0 and (size < 0 or size % divisor == 0)
    require(divisible, f"{size} {what} do not divide by {divisor}")
    return -1 if size < 0 else size // divisor


def _maxout_shape(x: VarSpec, *, groups: int, axis: int) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    shape = list(x.shape)
    shape[axis] = _exact_div(shape[axis], "channels", groups)
    return x.with_shape(*shape)


@operator("X -> Out", infer=_maxout_shape)
def maxout(x: Tensor, *, groups: int, axis: Literal[1, 3, -1] = 1) -> Tensor:
    """The largest of each run of `groups` channels. The first of equals takes the gradient."""
    require(x.ndim == 4, f"the input must have 4 axes, not {x.ndim}")
    runs = x.unflatten(axis, (x.shape[axis] // groups, groups))
    return runs.max(axis % x.ndim + 1).values


def _pixel_shuffle_shape(x: VarSpec, *, upscale_factor: int) -> VarSpec:
    require(upscale_factor > 0, f"upscale_factor must be positive, not {upscale_factor}")
    sizes = [product([size, upscale_factor]) for size in image_sizes(x.shape, "NCHW", 2)]
    return x.with_shape(x.shape[0], _exact_div(x.shape[1], "channels", upscale_factor**2), *sizes)


@operator("X -> Out", infer=_pixel_shuffle_shape)
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1) -> Tensor:
    """Turn each run of `upscale_factor` squared channels into a square of pixels."""
    return F.pixel_shuffle(x, upscale_factor)


def _temporal_shift_shape(x: VarSpec, *, seg_num: int, shift_ratio: float) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    _exact_div(x.shape[0], "frames", seg_num)
    require(0 <= shift_ratio <= 0.5, f"shift_ratio must be from 0 to 0.5, not {shift_ratio}")
    return x


@operator("X -> Out", infer=_temporal_shift_shape, lod_from="X")
def temporal_shift(x: Tensor, *, seg_num: int, shift_ratio: float = 0.25) -> Tensor:
    """In clips of `seg_num` frames, delay one fraction of the channels and advance another."""
    clips = x.unflatten(0, (_exact_div(x.shape[0], "frames", seg_num), seg_num))
    fold = np.float32(x.shape[1] * shift_ratio)
    delayed, advanced, still = clips.tensor_split([int(fold), int(2 * fold)], 2)
    within_frame = [0] * 6
    parts = F.pad(delayed, [*within_frame, 1, -1]), F.pad(advanced, [*within_frame, -1, 1]), still
    return torch.cat(parts, 2).flatten(0, 1)


def _shuffle_channel_shape(x: VarSpec, *, group: int) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    _exact_div(x.shape[1], "channels", group)
    return x


def _declared_shuffle_channel_shape(x: VarSpec) -> VarSpec:
    image_sizes(x.shape, "NCHW", 2)
    return x


@operator("X -> Out", infer=_shuffle_channel_shape, declares=_declared_shuffle_channel_shape)
def shuffle_channel(x: Tensor, *, group: int = 1) -> Tensor:
    """Cut the channels into `group` runs, and take one from each run in turn."""
    runs = x.unflatten(1, (group, _exact_div(x.shape[1], "channels", group)))
    return runs.transpose(1, 2).flatten(1, 2)


def _space_to_depth_shape(x: VarSpec, *, blocksize: int) -> VarSpec:
    require(blocksize > 1, f"blocksize must be above 1, not {blocksize}")
    sizes = [_exact_div(size, "pixels", blocksize) for size in image_sizes(x.shape, "NCHW", 2)]
    _exact_div(x.shape[1], "channels", blocksize**2)
    return x.with_shape(x.shape[0], product([x.shape[1], blocksize**2]), *sizes)


@operator("X -> Out", infer=_space_to_depth_shape, lod_from="X")
def space_to_depth(x: Tensor, *, blocksize: int = 2) -> Tensor:
    """Darknet's reorg: move channels into blocks of pixels, and reshape to deeper images."""
    images, channels, height, width = x.shape
    depth = _exact_div(channels, "channels", blocksize**2)
    blocks = x.unflatten(1, (blocksize, blocksize, depth)).permute(0, 3, 4, 1, 5, 2)
    sizes = (_exact_div(size, "pixels", blocksize) for size in (height, width))
    return blocks.reshape(images, channels * blocksize**2, *sizes)
