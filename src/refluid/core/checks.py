"""The checks that stand between a caller and native code, which has none of its own."""

import torch
from torch import Tensor

from refluid.core.error_flags import active_flags, out_of_range
from refluid.core.transfers import known_on_host, to_host
from refluid.errors import EnforceNotMet
from refluid.ir import Level, OpDesc


def matrix_shape(name: str, tensor: Tensor) -> tuple[int, int]:
    shape = tensor.shape
    if len(shape) != 2:
        raise EnforceNotMet(f"{name} must be a matrix, but its shape is {list(shape)}")
    return shape[0], shape[1]


def check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise EnforceNotMet(f"{name} must have shape {list(shape)}, but has {list(tensor.shape)}")


def check_size(name: str, tensor: Tensor | None, size: int) -> None:
    if tensor is not None and tensor.numel() != size:
        raise EnforceNotMet(f"{name} must hold {size} values, but has shape {list(tensor.shape)}")


def check_rows(level: Level, rows: int) -> None:
    if level.total != rows:
        raise EnforceNotMet(f"the sequences cover {level.total} rows, but there are {rows}")


def check_range(name: str, indices: Tensor, limit: int) -> None:
    if indices.is_floating_point():
        raise EnforceNotMet(f"each {name} must be an integer, but the dtype is {indices.dtype}")
    if indices.numel():
        for extreme in map(int, to_host(indices).aminmax()):
            if not 0 <= extreme < limit:
                raise out_of_range(name, extreme, limit)


def check_indices(what: str, indices: Tensor, size: int, ignored: int | None = None) -> None:
    """Refuse indices that are not integers in [0, size), and show one of them."""
    indices = to_host(indices)
    try:
        check_range(what, indices, size)
    except EnforceNotMet:
        if ignored is None:
            raise
        check_range(what, indices[indices != ignored], size)


def checked_indices(
    what: str, indices: Tensor, size: int, ignored: int | None = None, source: OpDesc | None = None
) -> Tensor:
    """`check_indices` without a wait. Use what it gives, which is safe to index with.

    Indices that the host knows, such as fed ones, are checked at once. Those that a plan computed
    on a device are clamped there, and the run raises the error when it ends. It names the
    operator that is running, or the `source` that is a part of it.
    """
    if not indices.is_cpu and (flags := active_flags()) and known_on_host(indices) is None:
        integers = not indices.is_floating_point() and indices.dtype is not torch.bool
        if integers and size > 0 and indices.numel():
            return flags.clamped(what, indices, size, ignored, source)
    check_indices(what, indices, size, ignored)
    return indices
