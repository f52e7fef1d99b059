"""What an operator's `formula` rule takes for each of its tensors."""

from refluid.core.formulas.expressions import INPUT, WHOLE, Expr, View, read
from refluid.ir import VarSpec


class Operand(Expr):
    """A value of the operator's tensor at `position`, which has the type `spec`."""

    __slots__ = ("spec",)

    def __init__(self, position: int, spec: VarSpec) -> None:
        super().__init__(INPUT, (position, WHOLE, 0))
        self.spec = spec

    def unsqueezed(self, trailing: int) -> Expr:
        """As if so many axes of size 1 followed its own."""
        return read(self.args[0], View(trailing))
