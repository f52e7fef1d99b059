"""Random tensors. A seed gives the numbers that Fluid gave on a CPU; 0 uses torch's generator."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from refluid.core.forking import default_generator
from refluid.core.primitive import Tag, operator
from refluid.core.transfers import to_device
from refluid.core.values import TORCH_DTYPES
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.random import minstd
from refluid.ops.tensor.creation import (
    batch_shape,
    batch_size_like_shape,
    shape_from_attr,
    shape_from_attr_or_tensor,
)
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.tensor.reshaping import Shape

_random_op = operator(
    "ShapeTensor, ShapeTensorList -> Out",
    infer=shape_from_attr_or_tensor,
    sized_by=["ShapeTensor", "ShapeTensorList"],
    no_grad=True,
    tags={Tag.RANDOM, Tag.FRESH},
)
_random_batch_size_like_op = operator(
    "Input -> Out", infer=batch_size_like_shape, no_grad=True, tags={Tag.RANDOM}
)
_UNIFORM, _NORMAL = (minstd.uniform, torch.rand), (minstd.normal, torch.randn)


def _sample_standard(
    sources: tuple[Callable[..., np.ndarray], Callable[..., Tensor]],
    shape: Sequence[int],
    dtype: VarType,
    seed: int,
    device: torch.device,
) -> Tensor:
    """Values of a standard distribution, in float64 if that is asked for and else in float32."""
    if not dtype.is_floating or min(shape, default=-1) < 0:
        raise EnforceNotMet(f"cannot draw {dtype.numpy} values of shape {list(shape)}")
    seeded, unseeded = sources
    precision = dtype if dtype is VarType.FP64 else VarType.FP32
    if not seed:
        with default_generator():
            return unseeded(shape, dtype=TORCH_DTYPES[precision], device=device)
    values = seeded(seed % 2**32, math.prod(shape), precision.numpy)
    return torch.from_numpy(values).view(tuple(shape)).to(device)


@_random_op
def uniform_random(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    *,
    shape: Shape = (),
    dtype: VarType = VarType.FP32,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    device: torch.device,
) -> Tensor:
    """Values from `min` to `max`. The first `diag_num` of every `diag_step + 1` are `diag_val`."""
    out = _sample_standard(
        _UNIFORM, int_list(shape, shape_tensor, shape_parts), dtype, seed, device
    )
    out.mul_(max - min).add_(min)
    if diag_num > 0:
        diagonal = out.view(-1)[:: diag_step + 1]
        require(diag_num <= len(diagonal), f"the diagonal has no room for {diag_num} values")
        diagonal[:diag_num] = diag_val
    return out.to(TORCH_DTYPES[dtype])


@_random_op
def gaussian_random(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    *,
    shape: Shape = (),
    dtype: VarType = VarType.FP32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    device: torch.device,
) -> Tensor:
    out = _sample_standard(_NORMAL, int_list(shape, shape_tensor, shape_parts), dtype, seed, device)
    return out.mul_(std).add_(mean).to(TORCH_DTYPES[dtype])


@operator("-> Out", infer=shape_from_attr, tags={Tag.RANDOM, Tag.FRESH})
def truncated_gaussian_random(
    *,
    shape: Shape,
    dtype: VarType = VarType.FP32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    device: torch.device,
) -> Tensor:
    """Normal values within two `std` of the mean, by inverting the distribution function."""
    centered = _sample_standard(_UNIFORM, shape, dtype, seed, device).mul_(2).sub_(1)
    out = centered.mul_(math.erf(math.sqrt(2))).erfinv_().mul_(math.sqrt(2)).clamp_(-2, 2)
    return out.mul_(std).add_(mean).to(TORCH_DTYPES[dtype])


@_random_batch_size_like_op
def uniform_random_batch_size_like(
    like: Tensor,
    *,
    shape: Shape,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: VarType = VarType.FP32,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    return uniform_random(
        None,
        None,
        shape=batch_shape(like.shape, shape, input_dim_idx, output_dim_idx),
        dtype=dtype,
        min=min,
        max=max,
        seed=seed,
        diag_num=diag_num,
        diag_step=diag_step,
        diag_val=diag_val,
        device=like.device,
    )


@_random_batch_size_like_op
def gaussian_random_batch_size_like(
    like: Tensor,
    *,
    shape: Shape,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: VarType = VarType.FP32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
) -> Tensor:
    size = batch_shape(like.shape, shape, input_dim_idx, output_dim_idx)
    return gaussian_random(
        None, None, shape=size, dtype=dtype, mean=mean, std=std, seed=seed, device=like.device
    )


def _sampling_id_shape(x: VarSpec, *, min: float, max: float) -> VarSpec:
    require(x.rank == 2, "X must be a matrix")
    require(min < max, "min must be below max")
    return VarSpec(x.shape[:1], VarType.INT64)


@operator("X -> Out", infer=_sampling_id_shape, lod_from="X", no_grad=True, tags={Tag.RANDOM})
def sampling_id(x: Tensor, *, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Tensor:
    """For each row of probabilities, where their running sum passes a uniform number."""
    dtype = VarType.FP64 if x.dtype is torch.float64 else VarType.FP32
    thresholds = _sample_standard(_UNIFORM, (len(x), 1), dtype, seed, x.device) * (max - min) + min
    return (x[:, :-1].cumsum(1) <= thresholds).sum(1)


def _generator(seed: Tensor | None, startup_seed: int) -> "np.random.Generator":
    return np.random.default_rng((startup_seed if seed is None else int(seed)) % 2**64)


def _next_seed(generator: "np.random.Generator", like: Tensor) -> Tensor:
    return like.new_full([1], int(generator.integers(2**31)), dtype=torch.int64)


_SEED = VarSpec((1,), VarType.INT64)


def _check_window(shape: Shape, window: Shape) -> None:
    sizes = zip(reversed(shape), reversed(window))
    if not 0 < len(window) <= len(shape) or any(
        part < 1 or 0 <= size < part for size, part in sizes
    ):
        raise EnforceNotMet(f"a part of shape {list(window)} does not fit in the last axes of X")


def _random_crop_shape(x: VarSpec, *, shape: Shape) -> tuple[VarSpec, VarSpec]:
    _check_window(x.shape, shape)
    return x.with_shape(*x.shape[: -len(shape)], *shape), _SEED


@operator("X, Seed -> Out, SeedOut", infer=_random_crop_shape, no_grad=True, tags={Tag.RANDOM})
def random_crop(
    x: Tensor, seed: Tensor | None, *, shape: Shape, startup_seed: int = 0
) -> tuple[Tensor, Tensor]:
    """A part of the last axes, at a place of its own for each item, and the next seed."""
    _check_window(x.shape, shape)
    generator, batch = _generator(seed, startup_seed), x.shape[: -len(shape)]
    count = math.prod(batch)
    windows = x.reshape(count, *x.shape[len(batch) :])
    indices = [np.arange(count)]
    for axis, size in enumerate(shape, 1):
        windows = windows.unfold(axis, size, 1)
        indices.append(generator.integers(windows.shape[axis], size=count))
    parts = windows[tuple(map(torch.from_numpy, indices))]
    return parts.reshape(*batch, *shape), _next_seed(generator, x)


def _shuffle_batch_shape(x: VarSpec) -> tuple[VarSpec, VarSpec, VarSpec]:
    return x, VarSpec((-1,), VarType.INT64), _SEED


@operator(
    "X, Seed -> Out, ShuffleIdx, SeedOut",
    infer=_shuffle_batch_shape,
    lod_from={"Out": "X"},
    no_grad=["Seed"],
    tags={Tag.RANDOM},
)
def shuffle_batch(
    x: Tensor, seed: Tensor | None, *, startup_seed: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Shuffle the vectors on the last axis. Also gives where each went, and the next seed."""
    generator = _generator(seed, startup_seed)
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    indices = to_device(generator.permutation(len(rows)), x.device)
    return rows.index_select(0, indices.argsort()).view(x.shape), indices, _next_seed(generator, x)
