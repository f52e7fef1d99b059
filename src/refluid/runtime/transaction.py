"""Lets a step change its scope before it has ended, and undoes that if it fails."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.core.sparse import SparseRows
from refluid.core.transfers import clone_all, copy_all
from refluid.core.values import Ragged, TensorArray, describe, moved
from refluid.errors import EnforceNotMet
from refluid.runtime.scope import Scope


class UndoLog:
    """Copies of what a step overwrites."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def save(self, tensors: Sequence[Tensor]) -> None:
        data = [tensor.data for tensor in tensors]
        self._undo.append(partial(copy_all, data, clone_all(data)))

    def save_rows(self, tensor: Tensor, rows: Tensor) -> None:
        data = tensor.data
        self._undo.append(partial(data.index_copy_, 0, rows, data.index_select(0, rows)))

    def restore(self) -> None:
        for undo in reversed(self._undo):
            undo()


class Transaction(UndoLog):
    """`state` is what the plan was given, and `updated` names what it overwrites in place."""

    def __init__(self, scope: Scope, state: Mapping[str, Ragged], updated: Sequence[str]) -> None:
        super().__init__()
        self._scope, self._state, self._updated = scope, state, updated
        self._stored: dict[str, int] = {}

    def store(self, values: Mapping[str, Ragged]) -> None:
        for name in self._updated:
            self._scope.variable(name).bump_version()
        for name, (value, lod) in values.items():
            variable = self._scope.variable(name)
            self._undo.append(partial(variable.assign, *variable.value))
            variable.assign(owned(value), lod)
            self._stored[name] = variable.version

    def load(self, name: str, stored: Ragged) -> Ragged:
        variable = self._scope.variable(name)
        if variable.version == self._stored[name]:
            return stored
        value, lod = variable.value
        if isinstance(stored.rows, Tensor):
            _require_same_type(name, stored.rows, value)
            value = moved(value, stored.rows.device)
        return Ragged(owned(value), lod)

    def refresh(self, name: str) -> None:
        """If the variable was set, give its numbers to the tensor that the plan has."""
        variable, (tensor, _) = self._scope.variable(name), self._state[name]
        value, lod = variable.value
        if value is not tensor and isinstance(tensor, Tensor):
            _require_same_type(name, tensor, value)
            tensor.data.copy_(value)
            variable.assign(tensor, lod)


def _require_same_type(name: str, old: Tensor, new: Any) -> None:
    if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
        raise EnforceNotMet(
            f"in mid-step, {name!r} can only be set to another {describe(old)}, "
            f"but it is now {describe(new)}"
        )


def owned(value: Any) -> Any:
    """A value for a variable, which optimizers may then overwrite."""
    if isinstance(value, Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    if isinstance(value, SparseRows):
        return SparseRows(owned(value.ids), owned(value.values), value.height)
    if isinstance(value, TensorArray):
        return TensorArray(item and Ragged(owned(item.rows), item.lod) for item in value)
    return value
