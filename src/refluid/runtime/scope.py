"""Where persistable variables live between runs."""

from typing import Any

from refluid.runtime.lod_tensor import LoDTensor, ScopeTensor


class ScopeVariable:
    """What `Scope.var` and `Scope.find_var` give."""

    def __init__(self, cell: LoDTensor) -> None:
        self._cell = cell

    def get_tensor(self) -> LoDTensor:
        return self._cell

    def get_reader(self) -> Any:
        """The source of a reader variable, which can be started and reset."""
        return self._cell.held[0]

    def is_initialized(self) -> bool:
        return self._cell._is_initialized()


class Scope:
    """Cells by name. A name that it lacks is looked up in its parent."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.cells: dict[str, LoDTensor] = {}
        # For each weight of a loaded inference model: that model, and the cell's stamp then.
        self.loaded_from: dict[str, tuple[str, int]] = {}
        self._parent = parent

    def find_cell(self, name: str) -> LoDTensor | None:
        cell = self.cells.get(name)
        return self._parent.find_cell(name) if cell is None and self._parent else cell

    def cell(self, name: str) -> LoDTensor:
        """The cell that a run writes: the nearest of that name, or a new one in the root."""
        if name in self.cells:
            return self.cells[name]
        if self._parent:
            return self._parent.cell(name)
        return self.cells.setdefault(name, ScopeTensor())

    def var(self, name: str) -> ScopeVariable:
        """This scope's own variable, which is made if need be."""
        return ScopeVariable(self.cells.setdefault(name, ScopeTensor()))

    def find_var(self, name: str) -> ScopeVariable | None:
        cell = self.find_cell(name)
        return None if cell is None else ScopeVariable(cell)

    def new_scope(self) -> "Scope":
        return Scope(self)

    def drop_kids(self) -> None:
        """Nothing to do: a scope does not keep its children alive."""

    def local_var_names(self) -> list[str]:
        return list(self.cells)

    def erase(self, names: list[str]) -> None:
        for name in names:
            self.cells.pop(name, None)
