"""Convolution by 3 by 3 filters with stride 1, by Winograd's algorithm.

Every image here is float32 with its channels last. `routines/winograd.py` has the method.
"""

import ctypes
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    even_spans,
    launch,
    padded,
    threads_for,
)
from refluid.backends.cpu.matmul import pack_matrices
from refluid.ops.vision.epilogue import IDENTITY, Epilogue

CONVOLVE = NativeRoutine("winograd.convolve")

_TILES_AT_ONCE = 24


def tile_count(shape: Sequence[int]) -> int:
    return shape[0] * math.ceil(shape[2] / 2) * math.ceil(shape[3] / 2)


def transform(filters: Tensor) -> Tensor:
    """Filters of shape [outputs, inputs, 3, 3], as `convolve` takes them."""
    along = filters.new_tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    places = torch.kron(along, along) @ filters.detach().permute(2, 3, 1, 0).reshape(9, -1)
    return pack_matrices(list(places.view(16, -1, len(filters))))


def convolve(
    x: Tensor,
    transformed: Tensor,
    padding: Sequence[int],
    shape: Sequence[int],
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    epilogue: Epilogue = IDENTITY,
) -> Tensor | None:
    """The result, whose `shape` is given. A negative padding crops.

    None if a sum is not finite: the transforms turn an infinity into NaN, and overflow early.
    """
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    tiles, inputs, outputs, not_finite = tile_count(shape), x.shape[1], shape[1], ctypes.c_int64()
    source = x.data_ptr(), *x.shape[1:], *padding
    target = out.data_ptr(), *shape[1:], address(bias), address(residual), *epilogue
    rest = _TILES_AT_ONCE, transformed.data_ptr(), *source, *target, ctypes.addressof(not_finite)
    parts = min(threads_for(16 * tiles * inputs * outputs), math.ceil(tiles / 6))
    scratch = 17 * _TILES_AT_ONCE * (padded(inputs) + padded(outputs))
    launch([CONVOLVE.call(*span, *rest) for span in even_spans(tiles, parts)], scratch)
    return None if not_finite else out
