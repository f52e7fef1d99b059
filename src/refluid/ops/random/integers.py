"""Random integers. A seed gives the numbers that Fluid gave on Linux; 0 uses torch's generator."""

import math

import numpy as np
import torch
from torch import Tensor

from refluid.core.dtypes import ints
from refluid.core.forking import default_generator
from refluid.core.primitive import Tag, operator
from refluid.core.transfers import to_device
from refluid.core.values import TORCH_DTYPES
from refluid.errors import require
from refluid.ir import VarSpec, VarType
from refluid.ops.random import minstd
from refluid.ops.tensor.creation import shape_from_attr_or_tensor
from refluid.ops.tensor.integer_lists import int_list
from refluid.ops.tensor.reshaping import Shape


def _randint_shape(
    shape_tensor: VarSpec | None,
    shape_parts: list[VarSpec] | None,
    *,
    shape: Shape,
    low: int,
    high: int,
    dtype: VarType,
) -> VarSpec:
    require(low < high, f"low, {low}, must be below high, {high}")
    known = shape or [-1] * len(shape_parts or ())
    return ints(shape_from_attr_or_tensor(shape_tensor, shape=known, dtype=dtype))


@operator(
    "ShapeTensor, ShapeTensorList -> Out",
    infer=_randint_shape,
    sized_by=["ShapeTensor", "ShapeTensorList"],
    no_grad=True,
    tags={Tag.RANDOM, Tag.FRESH},
)
def randint(
    shape_tensor: Tensor | None,
    shape_parts: list[Tensor] | None,
    *,
    shape: Shape = (),
    low: int,
    high: int,
    dtype: VarType = VarType.INT64,
    seed: int = 0,
    device: torch.device,
) -> Tensor:
    """Integers from `low` up to, but not including, `high`."""
    size = int_list(shape, shape_tensor, shape_parts)
    require(min(size, default=-1) >= 0, f"cannot draw values of shape {size}")
    if not seed:
        with default_generator():
            return torch.randint(low, high, size, dtype=TORCH_DTYPES[dtype], device=device)
    values = low + minstd.integers(seed % 2**32, math.prod(size), high - low)
    return to_device(values.astype(dtype.numpy).reshape(size), device)


def _randperm_shape(*, n: int, dtype: VarType) -> VarSpec:
    require(n > 0, f"n must be positive, not {n}")
    return ints(VarSpec((n,), dtype))


@operator("-> Out", infer=_randperm_shape, tags={Tag.RANDOM, Tag.FRESH})
def randperm(
    *, n: int, dtype: VarType = VarType.INT64, seed: int = 0, device: torch.device
) -> Tensor:
    if not seed:
        with default_generator():
            return torch.randperm(n, dtype=TORCH_DTYPES[dtype], device=device)
    order = list(range(n))
    for last, draw in enumerate(_c_rand(seed, n - 1), 1):
        other = draw % (last + 1)
        order[last], order[other] = order[other], order[last]
    return to_device(np.array(order, dtype.numpy), device)


def _c_rand(seed: int, count: int) -> list[int]:
    """What the C library's `rand` gives after `srand`: a lagged Fibonacci sequence."""
    state = [seed]
    for _ in range(30):
        state.append(state[-1] * 16807 % minstd.MODULUS)
    state += state[:3]
    for _ in range(310 + count):
        state.append((state[-3] + state[-31]) % 2**32)
    return [word >> 1 for word in state[344:]]


@operator("-> Out", infer=lambda: VarSpec((1,), VarType.INT32), tags={Tag.RANDOM})
def seed_(*, seed: int = 0, device: torch.device) -> Tensor:
    """The seed itself, or a new one at each run if it is 0."""
    if seed:
        return to_device(np.array([seed], np.int32), device)
    return randint(None, None, shape=[1], low=1, high=2**31 - 1, dtype=VarType.INT32, device=device)
