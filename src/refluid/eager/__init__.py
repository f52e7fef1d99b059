"""The interpreter of `bind` that runs each operator at once, on torch's tape."""

import refluid.backends  # noqa: F401  Its kernels register with the operators.
from refluid.eager.interpreter import EagerInterpreter

__all__ = ["EagerInterpreter"]
