"""Scopes, feeds and fetches, and running a plan."""

from refluid.runtime.fetches import as_fetched, fetched_array, fetched_tensor
from refluid.runtime.lod_tensor import LoDTensor, LoDTensorArray
from refluid.runtime.runner import Runner, run_program, runner_for
from refluid.runtime.scope import Scope, ScopeVariable

__all__ = [
    "LoDTensor",
    "LoDTensorArray",
    "Runner",
    "Scope",
    "ScopeVariable",
    "as_fetched",
    "fetched_array",
    "fetched_tensor",
    "run_program",
    "runner_for",
]
