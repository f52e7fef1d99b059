"""What a layer applies to its result."""

from typing import Any, ClassVar

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from refluid.errors import Unsupported

__all__ = [
    "Abs",
    "Base",
    "BRelu",
    "Exp",
    "Identity",
    "Linear",
    "Log",
    "Reciprocal",
    "Relu",
    "SequenceSoftmax",
    "Sigmoid",
    "Softmax",
    "SoftRelu",
    "SoftSign",
    "Sqrt",
    "Square",
    "STanh",
    "Tanh",
]


class Base:
    """An activation. Only those with `support_hppl` may be used inside an LSTM or a GRU.

    `name` is the one that v2's configurations used.
    """

    _attributes: ClassVar[dict[str, Any]] = {}
    _operator = ""

    def __init__(self, name: str, support_hppl: bool) -> None:
        self.name = name
        self.support_hppl = support_hppl

    def __repr__(self) -> str:
        return self.name

    def __call__(self, x: Variable) -> Variable:
        if self.name in ("", "linear"):
            return x
        return emit(self._operator or self.name, X=x, **self._attributes)

    @property
    def in_recurrence(self) -> str:
        """Its name in Fluid's recurrent operators."""
        if self.name not in ("", "linear", "relu", "sigmoid", "tanh"):
            raise Unsupported(f"a recurrence takes Linear, Relu, Sigmoid or Tanh, not {self.name}")
        return "identity" if self.name in ("", "linear") else self.name


def _activation(
    title: str, name: str, doc: str, operator: str = "", **attributes: float
) -> type[Any]:
    def __init__(self: Base) -> None:
        Base.__init__(self, name, name in ("", "relu", "sigmoid", "tanh"))

    members = {"__init__": __init__, "_operator": operator, "_attributes": attributes}
    return type(title, (Base,), members | {"__doc__": doc, "__module__": __name__})


Abs = _activation("Abs", "abs", "|x|")
BRelu = _activation("BRelu", "brelu", "x, clamped to [0, 24]", t_min=0.0, t_max=24.0)
Exp = _activation("Exp", "exponential", "e ** x", "exp")
Identity = Linear = _activation("Linear", "", "x")
Log = _activation("Log", "log", "log(x)")
Reciprocal = _activation("Reciprocal", "reciprocal", "1 / x")
Relu = _activation("Relu", "relu", "max(x, 0)")
STanh = _activation("STanh", "stanh", "1.7159 tanh(2x / 3)", scale_a=2 / 3, scale_b=1.7159)
SequenceSoftmax = _activation("SequenceSoftmax", "sequence_softmax", "Softmax over each sequence")
Sigmoid = _activation("Sigmoid", "sigmoid", "1 / (1 + e ** -x)")
SoftRelu = _activation("SoftRelu", "softrelu", "log(1 + e ** x)", "soft_relu", threshold=40.0)
SoftSign = _activation("SoftSign", "softsign", "x / (1 + |x|)")
Softmax = _activation("Softmax", "softmax", "Softmax over each row")
Sqrt = _activation("Sqrt", "sqrt", "The square root of x")
Square = _activation("Square", "square", "x * x")
Tanh = _activation("Tanh", "tanh", "tanh(x)")
