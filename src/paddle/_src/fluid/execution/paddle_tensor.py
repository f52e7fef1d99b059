"""The tensors that `predictor.run` takes and gives."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
import torch

from refluid.core.values import Ragged
from refluid.errors import FeedError
from refluid.ir import LoD
from refluid.runtime import as_fetched


class PaddleDType(Enum):
    FLOAT32 = np.dtype("float32")
    INT64 = np.dtype("int64")
    INT32 = np.dtype("int32")
    FLOAT16 = np.dtype("float16")
    FLOAT64 = np.dtype("float64")
    INT16 = np.dtype("int16")
    INT8 = np.dtype("int8")
    UINT8 = np.dtype("uint8")
    BOOL = np.dtype("bool")


_PADDLE_DTYPES = {member.value: member for member in PaddleDType}


class PaddleBuf:
    """A tensor's bytes: so many of them, those of an array, or a list of numbers as float32."""

    def __init__(self, data: Any = 0) -> None:
        self.reset(np.zeros(data, np.uint8) if isinstance(data, int) else data)

    @classmethod
    def sharing(cls, array: np.ndarray) -> "PaddleBuf":
        buffer = cls.__new__(cls)
        buffer._values = array
        return buffer

    def reset(self, data: Any) -> None:
        self._values = np.array(data, None if isinstance(data, np.ndarray) else np.float32)

    def resize(self, length: int) -> None:
        if length > self.length():
            self._values = np.zeros(length, np.uint8)

    def length(self) -> int:
        return self._values.nbytes

    def empty(self) -> bool:
        return not self.length()

    def viewed_as(self, dtype: np.typing.DTypeLike) -> np.ndarray:
        return self._values.ravel().view(dtype)

    def tolist(self, dtype: str) -> list[Any]:
        return self.viewed_as(dtype).tolist()

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")


class PaddleTensor:
    """A buffer with its dtype, shape and LoD offsets, any of which may be set later."""

    def __init__(
        self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True
    ) -> None:
        array = np.array([] if data is None else data, copy=copy or None)
        if array.dtype == np.float64 and copy:
            array = array.astype(np.float32)
        self._hold(array, name, [list(level) for level in lod])

    @classmethod
    def of_result(cls, name: str, value: torch.Tensor, lod: LoD) -> "PaddleTensor":
        tensor = cls.__new__(cls)
        tensor._hold(value.numpy(force=True), name, lod.offsets())
        return tensor

    def _hold(self, array: np.ndarray, name: str, lod: list[list[int]]) -> None:
        if (dtype := _PADDLE_DTYPES.get(array.dtype)) is None:
            raise TypeError(f"a PaddleTensor cannot hold {array.dtype}")
        self.name, self.dtype, self.shape, self.lod = name, dtype, list(array.shape), lod
        self.data = PaddleBuf.sharing(array)

    def _array(self) -> np.ndarray:
        values = self.data._values
        if (
            _PADDLE_DTYPES.get(values.dtype) is self.dtype
            and list(values.shape) == self.shape
            and values.flags.c_contiguous
        ):
            return values
        values, size = self.data.viewed_as(self.dtype.value), math.prod(self.shape)
        if size != len(values):
            raise FeedError(f"the shape {self.shape} does not fit {len(values)} values")
        return values.reshape(self.shape)

    def as_ndarray(self) -> np.ndarray:
        return as_fetched(self._array().copy())

    def as_feed(self, name: str) -> Ragged:
        try:
            return Ragged(torch.from_numpy(self._array()), LoD.from_offsets(self.lod))
        except ValueError as error:
            raise FeedError(f"the input {name!r} is wrong: {error}") from None
