"""The checks that stand between a caller and native code, which has none of its own."""

from torch import Tensor

from refluid.core.transfers import to_host
from refluid.errors import EnforceNotMet
from refluid.ir import Level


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
                raise EnforceNotMet(f"the {name} {extreme} is outside the range [0, {limit})")


def check_indices(what: str, indices: Tensor, size: int, ignored: int | None = None) -> None:
    """Refuse indices that are not integers in [0, size), and show one of them."""
    indices = to_host(indices)
    try:
        check_range(what, indices, size)
    except EnforceNotMet:
        if ignored is None:
            raise
        check_range(what, indices[indices != ignored], size)
