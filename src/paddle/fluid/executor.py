"""Runs programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from paddle.fluid.framework import Operator, Program, as_list, default_main_program, name_of
from paddle.fluid.places import AnyPlace, CPUPlace, CUDAPlace, is_compiled_with_cuda
from paddle.fluid.program_feeds import known_feeds, reads_of, with_batches
from refluid.runtime import Scope, as_fetched, fetched_array, fetched_tensor, run_program

_scope = Scope()


def global_scope() -> Scope:
    """The scope that holds parameters unless a run is given another."""
    return _scope


def _switch_scope(scope: Scope) -> Scope:
    global _scope
    previous, _scope = _scope, scope
    return previous


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Use another global scope inside a `with`."""
    previous = _switch_scope(scope)
    try:
        yield
    finally:
        _switch_scope(previous)


def as_numpy(tensor: Any) -> Any:
    """A LoDTensor as an array, or a list of them as a list of arrays."""
    if isinstance(tensor, list):
        return [as_numpy(each) for each in tensor]
    return as_fetched(np.array(tensor)) if tensor._is_initialized() else None


class Executor:
    """Compiles a program the first time that it runs with given feeds and fetches."""

    def __init__(self, place: AnyPlace | None = None) -> None:
        self.place = place or (CUDAPlace(0) if is_compiled_with_cuda() else CPUPlace())
        if not isinstance(self.place, AnyPlace):
            raise TypeError(f"an Executor takes a place such as CPUPlace(), not {place!r}")
        self._closed = False

    def close(self) -> None:
        self._closed = True

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a program and return the fetched variables.

        Plans are always cached. With `use_prune`, only what the fetches need runs: list an
        optimizer's operators among them to train.
        """
        if self._closed:
            raise RuntimeError("this Executor was closed")
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"Executor.run takes a Program, not {type(program).__name__}")
        fetches, target_ops = _fetches(fetch_list)
        feed = known_feeds(program, feed)
        if use_prune:
            program = program._prune_with_input(list(feed), [*fetches, *target_ops])
        if reads := reads_of(program.ir):
            (feed,) = with_batches([feed], reads)
        results = run_program(program.ir, scope or _scope, feed, fetches, self.place.device)
        convert = fetched_array if return_numpy else fetched_tensor
        return [convert(value, lod) for value, lod in results]


def _fetches(fetch_list: Any) -> tuple[list[str], list[Operator]]:
    """The names to fetch, and the operators listed among them, as `minimize` returns them."""
    names, ops = [], []
    for item in as_list(fetch_list):
        if isinstance(item, tuple) and item and isinstance(item[0], list):
            item = item[0]
        for each in as_list(item):
            if isinstance(each, Operator):
                ops.append(each)
            else:
                names.append(name_of(each))
    return names, ops
