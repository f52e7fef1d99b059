"""The type codes of variables and attributes. The numbers are those of saved models."""

from enum import IntEnum
from typing import Any

import numpy as np


class VarType(IntEnum):
    """An element type or a kind of variable: Fluid has one enumeration for both."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    SIZE_T = 19
    UINT8 = 20
    INT8 = 21

    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    CHANNEL = 16
    RAW = 17
    TUPLE = 18

    def __repr__(self) -> str:
        return f"VarType.{self.name}"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    def __bool__(self) -> bool:
        # Scripts write `dtype or default`, and BOOL is 0.
        return True

    @classmethod
    def of(cls, dtype: Any) -> "VarType":
        """The element type that a code, a name or a NumPy type stands for."""
        if isinstance(dtype, int):
            return cls(dtype)
        try:
            return _FROM_NUMPY[np.dtype(dtype)]
        except (KeyError, TypeError):
            offered = ", ".join(map(str, _FROM_NUMPY))
            raise ValueError(f"dtype {dtype!r} is not one of {offered}") from None

    @property
    def numpy(self) -> np.dtype:
        if self not in _TO_NUMPY:
            raise ValueError(f"{self} is not an element type")
        return _TO_NUMPY[self]

    @property
    def is_floating(self) -> bool:
        return self in (VarType.FP16, VarType.FP32, VarType.FP64)


_TO_NUMPY: dict[VarType, np.dtype] = {
    VarType.BOOL: np.dtype("bool"),
    VarType.FP16: np.dtype("float16"),
    VarType.FP32: np.dtype("float32"),
    VarType.FP64: np.dtype("float64"),
    VarType.INT8: np.dtype("int8"),
    VarType.INT16: np.dtype("int16"),
    VarType.INT32: np.dtype("int32"),
    VarType.INT64: np.dtype("int64"),
    VarType.UINT8: np.dtype("uint8"),
}
_FROM_NUMPY = {dtype: code for code, dtype in _TO_NUMPY.items()}


class AttrType(IntEnum):
    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOLEAN = 6
    BOOLEANS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11

    @classmethod
    def of(cls, value: Any) -> "AttrType":
        """The narrowest type that holds a plain value. An empty list counts as INTS."""
        many = isinstance(value, list | tuple)
        items = value if many else [value]
        if items and all(isinstance(item, bool) for item in items):
            return cls.BOOLEANS if many else cls.BOOLEAN
        if all(isinstance(item, int) for item in items):
            if all(-(2**31) <= item < 2**31 for item in items):
                return cls.INTS if many else cls.INT
            return cls.LONGS if many else cls.LONG
        if all(isinstance(item, int | float) for item in items):
            return cls.FLOATS if many else cls.FLOAT
        if all(isinstance(item, str) for item in items):
            return cls.STRINGS if many else cls.STRING
        raise TypeError(f"an attribute is a number, a string or a list of them, not {value!r}")
