"""Subscripts on variables."""

from typing import Any

from paddle.fluid.framework.variable import Variable
from refluid.errors import Unsupported


def indexed(var: Variable, item: Any) -> Variable:
    raise Unsupported("a variable cannot be subscripted")
