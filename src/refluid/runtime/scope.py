"""Where persistable variables live between runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.ir import Level, LoD
from refluid.ops.control_flow.rank_tables import RankTable
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray, ScopeTensor
from refluid.runtime.views import ScopeTensorArray, SelectedRows, held


class ScopeVariable:
    """What `Scope.var` and `Scope.find_var` give."""

    def __init__(self, variable: LoDTensor | None = None) -> None:
        self._variable = ScopeTensor() if variable is None else variable

    def get_tensor(self) -> LoDTensor:
        return self._variable

    def get_selected_rows(self) -> SelectedRows:
        return SelectedRows.of(self._variable)

    def get_lod_tensor_array(self) -> LoDTensorArray:
        return ScopeTensorArray(self._variable)

    def get_lod_rank_table(self) -> RankTable:
        return held(self._variable, RankTable, RankTable(LoD([Level([0])])))

    def is_int(self) -> bool:
        return isinstance(self._variable.value.rows, int)

    def get_int(self) -> int:
        return held(self._variable, int, 0)

    def set_int(self, value: int) -> None:
        self.get_int()
        self._variable.assign(int(value))

    def is_float(self) -> bool:
        return isinstance(self._variable.value.rows, float)

    def get_float(self) -> float:
        return held(self._variable, float, 0.0)

    def set_float(self, value: float) -> None:
        self.get_float()
        self._variable.assign(float(np.float32(value)))

    def get_reader(self) -> Any:
        """The source of a reader variable, which can be started and reset."""
        return self._variable.value.rows

    def is_initialized(self) -> bool:
        return self._variable._is_initialized()


class Scope:
    """Variables by name. A name that it lacks is looked up in its parent."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.variables: dict[str, LoDTensor] = {}
        # For each weight of a loaded inference model: that model, and the variable's version then.
        self.loaded_from: dict[str, tuple[str, int]] = {}
        self._parent = parent

    def find_variable(self, name: str) -> LoDTensor | None:
        variable = self.variables.get(name)
        return self._parent.find_variable(name) if variable is None and self._parent else variable

    def find_variables(self, names: Sequence[str], default: LoDTensor) -> list[LoDTensor]:
        try:
            return list(map(self.variables.__getitem__, names))
        except KeyError:
            return [self.find_variable(name) or default for name in names]

    def variable(self, name: str) -> LoDTensor:
        """The variable that a run writes: the nearest of that name, or a new one in the root."""
        if name in self.variables:
            return self.variables[name]
        if self._parent:
            return self._parent.variable(name)
        return self.variables.setdefault(name, ScopeTensor())

    def var(self, name: str) -> ScopeVariable:
        """This scope's own variable, which is made if need be."""
        return ScopeVariable(self.variables.setdefault(name, ScopeTensor()))

    def find_var(self, name: str) -> ScopeVariable | None:
        variable = self.find_variable(name)
        return None if variable is None else ScopeVariable(variable)

    def new_scope(self) -> "Scope":
        return Scope(self)

    def drop_kids(self) -> None:
        """Nothing to do: a scope does not keep its children alive."""

    def local_var_names(self) -> list[str]:
        return list(self.variables)

    def erase(self, names: list[str]) -> None:
        for name in names:
            self.variables.pop(name, None)
