"""Lets a step change its scope before it has ended, and undoes that if it fails."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.compiler import Held
from refluid.errors import EnforceNotMet
from refluid.kernels import SparseRows
from refluid.ops import Ragged, TensorArray
from refluid.ops.values import describe, moved
from refluid.runtime.scope import Scope


class Transaction:
    """`state` is what the plan was given, and `updated` names what it overwrites in place."""

    def __init__(self, scope: Scope, state: Mapping[str, Held], updated: Sequence[str]) -> None:
        self._scope, self._state, self._updated = scope, state, updated
        self._stored: dict[str, int] = {}
        self._undo: list[Callable[[], object]] = []

    def save(self, tensor: Tensor, rows: Tensor | None) -> None:
        data = tensor.data
        if rows is None:
            self._undo.append(partial(data.copy_, data.clone()))
        else:
            self._undo.append(partial(data.index_copy_, 0, rows, data.index_select(0, rows)))

    def store(self, values: Mapping[str, Ragged]) -> None:
        for name in self._updated:
            self._scope.cell(name).touch()
        for name, (value, lod) in values.items():
            cell = self._scope.cell(name)
            self._undo.append(partial(cell.hold, *cell.held))
            cell.hold(owned(value), lod)
            self._stored[name] = cell.stamp

    def load(self, name: str, stored: Ragged) -> Ragged:
        cell = self._scope.cell(name)
        if cell.stamp == self._stored[name]:
            return stored
        value, lod = cell.held
        if isinstance(stored.rows, Tensor):
            _require_same_type(name, stored.rows, value)
            value = moved(value, stored.rows.device)
        return Ragged(owned(value), lod)

    def refresh(self, name: str) -> None:
        """If the variable was set, give its numbers to the tensor that the plan has."""
        cell, (tensor, _) = self._scope.cell(name), self._state[name]
        value, lod = cell.held
        if value is not tensor and isinstance(tensor, Tensor):
            _require_same_type(name, tensor, value)
            tensor.data.copy_(value)
            cell.hold(tensor, lod)

    def roll_back(self) -> None:
        while self._undo:
            self._undo.pop()()


def _require_same_type(name: str, old: Tensor, new: Any) -> None:
    if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
        raise EnforceNotMet(
            f"in mid-step, {name!r} can only be set to another {describe(old)}, "
            f"but it is now {describe(new)}"
        )


def owned(value: Any) -> Any:
    """A value for a cell, which optimizers may then overwrite."""
    if isinstance(value, Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    if isinstance(value, SparseRows):
        return SparseRows(owned(value.ids), owned(value.values), value.height)
    if isinstance(value, TensorArray):
        return TensorArray(item and Ragged(owned(item.rows), item.lod) for item in value)
    return value
