"""Turns run-time values into what a script gets back."""

import operator
from typing import Any

import numpy as np
import torch

from refluid.core.sparse import SparseRows
from refluid.core.values import TensorArray
from refluid.ir import LoD
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray


class OneNumber(np.ndarray):
    """An array of one element that also works as a number, as any did before NumPy 2.

    A column has this type too, so that its rows do.
    """

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"an array of shape {list(self.shape)} is not one number")
        return self.item()

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        result = np.asarray(array)
        return as_fetched(result) if result.ndim else result[()]


def as_fetched(array: np.ndarray) -> np.ndarray:
    return array.view(OneNumber) if array.shape[-1:] in ((), (1,)) else array


def to_dense(value: Any) -> Any:
    return value.dense() if isinstance(value, SparseRows) else value


def fetched_array(value: Any, lod: LoD) -> Any:
    """A copy of a tensor as an array, or of a tensor array as a list of them."""
    if isinstance(value, TensorArray):
        return [item and fetched_array(*item) for item in value]
    value = to_dense(value)
    return as_fetched(value.numpy(force=True).copy()) if isinstance(value, torch.Tensor) else None


def fetched_tensor(value: Any, lod: LoD) -> LoDTensor | LoDTensorArray:
    """A copy of a tensor with its LoD."""
    if isinstance(value, TensorArray):
        return LoDTensorArray(_copy_to_lod_tensor(*item) if item else LoDTensor() for item in value)
    return _copy_to_lod_tensor(to_dense(value), lod)


def _copy_to_lod_tensor(value: Any, lod: LoD) -> LoDTensor:
    if not isinstance(value, torch.Tensor):
        return LoDTensor()
    return LoDTensor.wrap(torch.from_numpy(value.numpy(force=True).copy()), lod)
