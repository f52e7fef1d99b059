"""Convolution by 3 by 3 filters with stride 1, and its gradients, by Winograd's algorithm.

Every image here is float32 with its channels last. `native/winograd.py` has the method.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from refluid.kernels.launch import Routine, address, even_spans, launch, padded, threads_for
from refluid.kernels.products import pack_matrices
from refluid.kernels.rectifiers import IDENTITY, Rectifier

CONVOLVE, CORRELATE = Routine("winograd.convolve"), Routine("winograd.correlate")

_TILES_AT_ONCE = 24


def tile_count(shape: Sequence[int]) -> int:
    return shape[0] * math.ceil(shape[2] / 4) * math.ceil(shape[3] / 4)


@cache
def _filter_transform() -> Tensor:
    """The matrix that takes a filter's 9 taps to the 36 places of a patch."""
    near, far = math.sqrt(0.5), math.sqrt(2)
    points = 0.0, near, -near, far, -far
    rows = [
        [p**power / math.prod(p - q for q in points if q != p) for power in range(3)]
        for p in points
    ]
    along = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(along, along).float()


def transform(filters: Tensor) -> Tensor:
    """Filters of shape [outputs, inputs, 3, 3], as `convolve` takes them."""
    places = _filter_transform() @ filters.detach().permute(2, 3, 1, 0).reshape(9, -1)
    return pack_matrices(list(places.view(36, -1, len(filters))))


def _share(shape: Sequence[int], inputs: int) -> tuple[list[tuple[int, int]], int]:
    """The tiles of each thread, and the scratch that it needs."""
    tiles, outputs = tile_count(shape), shape[1]
    parts = min(threads_for(36 * tiles * inputs * outputs), math.ceil(tiles / 6))
    return even_spans(tiles, parts), 38 * _TILES_AT_ONCE * (padded(inputs) + padded(outputs))


def convolve(
    x: Tensor,
    transformed: Tensor,
    padding: Sequence[int],
    shape: Sequence[int],
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    rectifier: Rectifier = IDENTITY,
) -> Tensor:
    """The result, whose `shape` is given. A negative padding crops."""
    out = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    source = x.data_ptr(), *x.shape[1:], *padding
    target = out.data_ptr(), *shape[1:], address(bias), address(residual), *rectifier
    rest = _TILES_AT_ONCE, transformed.data_ptr(), *source, *target
    spans, scratch = _share(shape, x.shape[1])
    launch([CONVOLVE.call(*span, *rest) for span in spans], scratch)
    return out


def input_gradient(x: Tensor, filters: Tensor, padding: Sequence[int], grad: Tensor) -> Tensor:
    mirrored = transform(filters.flip(2, 3).transpose(0, 1))
    return convolve(grad, mirrored, [2 - amount for amount in padding], x.shape)


def filter_gradient(x: Tensor, padding: Sequence[int], grad: Tensor) -> Tensor:
    inputs, outputs = x.shape[1], grad.shape[1]
    spans, scratch = _share(grad.shape, inputs)
    sums = x.new_zeros(len(spans), 36, inputs * outputs)
    images = x.data_ptr(), *x.shape[1:], *padding, grad.data_ptr(), *grad.shape[1:]
    parts = zip(spans, map(address, sums))
    launch([CORRELATE.call(*span, _TILES_AT_ONCE, at, *images) for span, at in parts], scratch)
    taps = sums.sum(0).t() @ _filter_transform()
    return taps.view(inputs, outputs, 3, 3).transpose(0, 1).contiguous()
