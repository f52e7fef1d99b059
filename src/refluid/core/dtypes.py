"""Shape rules that also check the dtype. Like Fluid's layers, they raise TypeError."""

from refluid.core.shapes import axis_of
from refluid.ir import VarSpec, VarType


def floats(x: VarSpec) -> VarSpec:
    if not x.dtype.is_floating:
        raise TypeError(f"it takes floating-point values, not {x.dtype.numpy}: cast them first")
    return x


def floats_along_axis(x: VarSpec, *, axis: int) -> VarSpec:
    floats(x)
    axis_of(axis, x.rank)
    return x


def numbers(x: VarSpec) -> VarSpec:
    if not (x.dtype.is_floating or x.dtype in (VarType.INT32, VarType.INT64)):
        raise TypeError(f"it takes floats, int32 or int64, not {x.dtype.numpy}: cast them first")
    return x


def ints(x: VarSpec) -> VarSpec:
    if x.dtype not in (VarType.INT32, VarType.INT64):
        raise TypeError(f"it takes int32 or int64 here, not {x.dtype.numpy}: cast them first")
    return x


def booleans(x: VarSpec) -> VarSpec:
    if x.dtype is not VarType.BOOL:
        raise TypeError(f"it takes bool values, not {x.dtype.numpy}: cast them first")
    return x
