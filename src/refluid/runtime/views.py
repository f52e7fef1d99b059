"""Handles through which a script reads and writes a variable that is not a dense tensor."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged, TensorArray, describe
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, LoD
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray, ScopeTensor


def held(variable: LoDTensor, kind: type, empty: Any) -> Any:
    """A variable's value, which must be of a kind. One that has none takes `empty`."""
    if variable.value.rows is None:
        variable.assign(empty)
    if not isinstance(value := variable.value.rows, kind):
        raise EnforceNotMet(f"the variable is {describe(value)}, not of the kind {kind.__name__}")
    return value


class _Part(ScopeTensor):
    """A tensor within a larger value, which hears of each change."""

    __slots__ = ("_changed",)

    def __init__(self, value: Ragged, changed: Callable[[LoDTensor], None]) -> None:
        super().assign(*value)
        self._changed = changed

    def assign(self, value: Any, lod: LoD = NO_LOD) -> None:
        super().assign(value, lod)
        self._changed(self)


class SelectedRows:
    """Some rows of a tensor that has `height` of them. `get_tensor` holds their numbers."""

    def __init__(self, rows: Iterable[int] = (), height: int = 0) -> None:
        self._variable: LoDTensor = ScopeTensor()
        self._variable.assign(SparseRows(_ids(rows), torch.empty(0), height))

    @classmethod
    def of(cls, variable: LoDTensor) -> "SelectedRows":
        view = cls()
        held(variable, SparseRows, view._value)
        view._variable = variable
        return view

    @property
    def _value(self) -> SparseRows:
        return self._variable.value.rows

    def _replace(self, **fields: Any) -> None:
        self._variable.assign(self._value._replace(**fields))

    def get_tensor(self) -> LoDTensor:
        return _Part(Ragged(self._value.values), lambda part: self._replace(values=part.value.rows))

    def numel(self) -> int:
        return self._value.values.numel()

    def height(self) -> int:
        return self._value.height

    def set_height(self, height: int) -> None:
        self._replace(height=int(height))

    def rows(self) -> list[int]:
        return self._value.ids.tolist()

    def set_rows(self, rows: Iterable[int]) -> None:
        self._replace(ids=_ids(rows))

    def sync_index(self) -> None:
        """Nothing to do: no index of the rows is kept."""


def _ids(rows: Iterable[int]) -> torch.Tensor:
    return torch.tensor(list(rows), dtype=torch.int64)


class ScopeTensorArray(LoDTensorArray):
    """A scope's tensor array, as it was when asked for. Changes to it reach the scope."""

    def __init__(self, variable: LoDTensor) -> None:
        self._variable = variable
        items = held(variable, TensorArray, TensorArray())
        super().__init__(_Part(item or Ragged(None), self._store) for item in items)

    def append(self, tensor: LoDTensor) -> None:
        super().append(tensor)
        self[-1] = tensor

    def __setitem__(self, index: Any, tensor: Any) -> None:
        super().__setitem__(index, _Part(tensor.value, self._store))
        self._store()

    def _store(self, _changed: object = None) -> None:
        items = (each.value if each._is_initialized() else None for each in self)
        self._variable.assign(TensorArray(items))
