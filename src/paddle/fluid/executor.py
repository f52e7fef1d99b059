"""Runs programs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from paddle.fluid.compiler import CompiledProgram
from paddle.fluid.dataset import DatasetBase
from paddle.fluid.dataset.passes import FetchHandler, run_pass
from paddle.fluid.framework import Operator, Program, as_list, default_main_program, name_of
from paddle.fluid.places import AnyPlace, CPUPlace, CUDAPlace, is_compiled_with_cuda
from paddle.fluid.program_feeds import known_feeds, reads_of, with_batches
from paddle.fluid.pruned_programs import pruned
from refluid.compiler import Held
from refluid.runtime import Scope, as_fetched, fetched_array, fetched_tensor, run_program
from refluid.runtime.data_parallel import Places
from refluid.runtime.shares import merged, split_feed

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
        """Run a program, or a CompiledProgram, and return the fetched variables.

        Plans are always cached. With `use_prune`, only what the fetches and the optimizers need
        runs. To run just one optimizer, list what its `minimize` returned among the fetches.
        """
        if self._closed:
            raise RuntimeError("this Executor was closed")
        program = default_main_program() if program is None else program
        fetches, target_ops = _fetches(fetch_list)
        convert = fetched_array if return_numpy else fetched_tensor
        scope, device = scope or _scope, self.place.device
        prune_to = [*fetches, *target_ops] if use_prune or target_ops else None
        if isinstance(program, CompiledProgram):
            places = program._bind(scope, self.place)
            if len(places.devices) > 1:
                shares = _run_on_places(program, places, feed, fetches, prune_to)
                if return_merged:
                    return [convert(*merged(name, each)) for name, each in zip(fetches, shares)]
                return [[convert(*held) for held in each] for each in shares]
            ir, scope, device = program._description(), places.scope, places.devices[0]
            program = program._program
        elif isinstance(program, Program):
            ir, return_merged = program.ir, True
        else:
            raise TypeError(f"Executor.run takes a Program, not {type(program).__name__}")
        feed = known_feeds(program, feed)
        if prune_to is not None:
            ir, (feed,) = pruned(ir, [feed], prune_to)
        if reads := reads_of(ir):
            (feed,) = with_batches([feed], reads)
        results = [convert(*held) for held in run_program(ir, scope, feed, fetches, device)]
        return results if return_merged else [[each] for each in results]

    def train_from_dataset(
        self,
        program: Any = None,
        dataset: DatasetBase | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
    ) -> None:
        """Run a program once for each batch of a data set, in order, whatever `thread` says.

        Every `print_period` batches, the fetches are printed after their labels in `fetch_info`.
        """
        if dataset is None:
            raise RuntimeError("train_from_dataset and infer_from_dataset need a dataset")
        labels, fetches = as_list(fetch_info), as_list(fetch_list)
        if len(labels) != len(fetches):
            raise AssertionError("fetch_info must have a label for each variable in fetch_list")
        program = getattr(program, "_program", program) or default_main_program()
        run = partial(self.run, program, scope=scope)
        run_pass(run, program, dataset, list(zip(labels, fetches)), print_period, fetch_handler)

    # The two differed only in what they sent to parameter servers.
    infer_from_dataset = train_from_dataset


def _run_on_places(
    compiled: CompiledProgram, places: Places, feed: Any, fetches: list[str], prune_to: Any
) -> list[list[Held]]:
    program, ir = compiled._program, compiled._description()
    if isinstance(feed, list | tuple):
        feeds = [known_feeds(program, each) for each in feed if each]
    else:
        feeds = split_feed(ir, known_feeds(program, feed), len(places.devices))
    feeds = feeds or [{}] * len(places.devices)
    if prune_to is not None:
        ir, feeds = pruned(ir, feeds, prune_to)
    return places.run(ir, with_batches(feeds, reads_of(ir)), fetches, compiled._averages)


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
