"""Scopes, feeds and fetches, and running a plan."""

from refluid.runtime.executable import Executable, prepare
from refluid.runtime.fetches import as_fetched, fetched_array, fetched_tensor
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray
from refluid.runtime.scope import Scope, ScopeVariable

__all__ = [
    "LoDTensor",
    "LoDTensorArray",
    "Executable",
    "Scope",
    "ScopeVariable",
    "as_fetched",
    "fetched_array",
    "fetched_tensor",
    "prepare",
]
