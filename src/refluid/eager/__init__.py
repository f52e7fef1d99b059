"""The interpreter of `bind` that runs each operator at once, on torch's tape."""

from refluid.eager.interpreter import EagerInterpreter

__all__ = ["EagerInterpreter"]
