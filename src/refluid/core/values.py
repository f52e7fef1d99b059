"""What a variable holds at run time, when it is more than a dense tensor."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.persistent_vector import PersistentVector
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, Level, LoD, VarSpec, VarType

TORCH_DTYPES = {
    VarType.BOOL: torch.bool,
    VarType.FP16: torch.float16,
    VarType.FP32: torch.float32,
    VarType.FP64: torch.float64,
    VarType.INT8: torch.int8,
    VarType.INT16: torch.int16,
    VarType.INT32: torch.int32,
    VarType.INT64: torch.int64,
    VarType.UINT8: torch.uint8,
}
VAR_TYPES = {dtype: code for code, dtype in TORCH_DTYPES.items()}


class Ragged(NamedTuple):
    """A tensor with its LoD, which may be empty: the form of every run-time value.

    In a scope, a feed or a fetch, `rows` may also be a tensor array, sparse rows or None.
    """

    rows: Any
    lod: LoD = NO_LOD

    @property
    def sequences(self) -> Level:
        """The innermost level, checked against the rows so that a kernel can trust it."""
        if not self.lod:
            raise EnforceNotMet(
                "it needs sequences, but got a tensor without LoD: feed a LoDTensor, "
                "such as fluid.create_lod_tensor makes"
            )
        self.lod.check_rows(self.rows.shape[0])
        return self.lod[-1]


class TensorArray:
    """An immutable list of tensors, with None where nothing was written."""

    __slots__ = ("_declared", "_items")

    def __init__(
        self, items: Iterable[Ragged | None] = (), declared: VarSpec | None = None
    ) -> None:
        self._declared = declared
        self._items = items if type(items) is PersistentVector else PersistentVector(list(items))

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Ragged | None]:
        return iter(self._items)

    def __getitem__(self, index: int) -> Ragged:
        item = self._items.get(index)
        if item is None:
            raise EnforceNotMet(f"item {index} of an array of length {len(self)} was never written")
        return item

    def tensors(self) -> list[Tensor]:
        """The items without their LoDs. All must have been written."""
        return [(item or self[index]).rows for index, item in enumerate(self)]

    def blank(self, device: torch.device, stacked: bool = False) -> Ragged:
        """No items as declared, joined or stacked: the result of a loop that did not run."""
        if self._declared is None:
            raise EnforceNotMet("the array is empty")
        spec = self._declared
        shape = [0, *(max(size, 0) for size in spec.shape[0 if stacked else 1 :])]
        rows = torch.empty(shape, dtype=TORCH_DTYPES[spec.dtype], device=device)
        return Ragged(rows, LoD([Level([0])] * spec.lod_level))

    def written(self, index: int, item: Ragged) -> "TensorArray":
        """This array with `item` at `index`."""
        if index < 0:
            raise EnforceNotMet(f"cannot write item {index} of an array")
        return TensorArray(self._items.set(index, item))


def moved(value: Any, device: torch.device) -> Any:
    """A run-time value with its tensors on a device. A tensor that is there already is kept."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, SparseRows):
        return SparseRows(value.ids.to(device), value.values.to(device), value.height)
    if isinstance(value, TensorArray) and any(x and x.rows.device != device for x in value):
        return TensorArray(item and Ragged(item.rows.to(device), item.lod) for item in value)
    return value


def spec_of(value: Any, declared: VarSpec) -> VarSpec:
    """The type that a run-time value has. What it does not show is taken from its declaration."""
    if isinstance(value, SparseRows):
        shape = (value.height, *value.values.shape[1:])
        return VarSpec(shape, VAR_TYPES[value.values.dtype], kind=VarType.SELECTED_ROWS)
    if isinstance(value, Tensor):
        dtype = VAR_TYPES.get(value.dtype, declared.dtype)
        return VarSpec(tuple(value.shape), dtype, declared.lod_level)
    return declared.with_shape() if isinstance(value, TensorArray) else declared


def describe(value: object, lod: LoD = NO_LOD) -> str:
    """A run-time value in a few words, for an error message."""
    if isinstance(value, Tensor):
        sequences = f" in {lod[-1].count} sequences" if lod else ""
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{sequences}"
    if isinstance(value, TensorArray):
        return f"an array of {len(value)} tensors"
    if isinstance(value, SparseRows):
        return f"{len(value.ids)} sparse rows of {value.height}"
    if isinstance(value, int):
        return str(value)
    return "never written" if value is None else type(value).__name__
