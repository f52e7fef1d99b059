"""Checks what a script feeds, and turns it into run-time values."""

from typing import Any

import numpy as np
import torch

from refluid.core.shapes import sizes_fit
from refluid.core.transfers import to_device
from refluid.core.values import VAR_TYPES, Ragged, TensorArray
from refluid.errors import FeedError
from refluid.ir import NO_LOD, VarDesc, VarType
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray


def fed_value(var: VarDesc, given: Any, device: torch.device) -> Ragged:
    """The value of a feed, which is not copied. A torch tensor or a Ragged is taken as it is."""
    try:
        if isinstance(given, LoDTensorArray):
            return Ragged(TensorArray(_convert_feed(var, item, device) for item in given))
        return _convert_feed(var, given, device)
    except (TypeError, ValueError) as error:
        raise FeedError(f"the feed {var.name!r} is wrong: {error}") from None


def _convert_feed(var: VarDesc, given: Any, device: torch.device) -> Ragged:
    lod = NO_LOD
    if isinstance(given, LoDTensor):
        tensor, lod = given.value
        if tensor is None:
            raise FeedError("the LoDTensor holds no data: call its set()")
    elif isinstance(given, Ragged):
        tensor, lod = given
    elif isinstance(given, torch.Tensor):
        tensor = given
    else:
        tensor = _from_numpy(given if isinstance(given, np.ndarray) else _as_declared(var, given))
    if lod:
        lod.check_rows(tensor.shape[0])
    if var.need_check_feed:
        _check_declaration(var, tensor, ragged=bool(lod))
    return Ragged(tensor if tensor.device == device else to_device(tensor, device), lod)


def _as_declared(var: VarDesc, given: Any) -> np.ndarray:
    if given is None:
        raise FeedError("it is None")
    return np.array(given, dtype=var.spec.dtype.numpy)


def _from_numpy(array: np.ndarray) -> torch.Tensor:
    if not (array.flags.carray and array.ndim):
        array = np.array(array, order="C", ndmin=1)
    VarType.of(array.dtype)
    return torch.from_numpy(array)


def _check_declaration(var: VarDesc, tensor: torch.Tensor, ragged: bool) -> None:
    if VAR_TYPES[tensor.dtype] is not var.spec.dtype:
        fed = VAR_TYPES[tensor.dtype].numpy
        raise FeedError(f"it is declared as {var.spec.dtype.numpy}, but got {fed}")
    declared, actual = var.spec.shape, tensor.shape
    # The original lets [N] and [N, 1] stand for each other, and scripts rely on it.
    surplus = (*declared[len(actual) :], *actual[len(declared) :])
    first = int(ragged)
    if not all(map(sizes_fit, declared[first:], actual[first:])) or max(surplus, default=1) > 1:
        raise FeedError(f"it is declared with shape {list(declared)}, but got {list(actual)}")
