"""The interpreter of `bind` that runs each operator at once, on torch's tape."""

from refluid import backends
from refluid.eager.interpreter import EagerInterpreter
from refluid.eager.tensor import EagerTensor

__all__ = ["EagerInterpreter", "EagerTensor", "backends"]
