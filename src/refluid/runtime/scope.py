"""Where persistable variables live between runs."""

from typing import Any

from refluid.runtime.lod_tensor import LoDTensor, ScopeTensor


class ScopeVariable:
    """What `Scope.var` and `Scope.find_var` give."""

    def __init__(self, variable: LoDTensor) -> None:
        self._variable = variable

    def get_tensor(self) -> LoDTensor:
        return self._variable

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
