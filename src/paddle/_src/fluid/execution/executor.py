"""Runs programs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.data.datasets import DatasetBase
from paddle._src.fluid.data.epochs import FetchHandler, run_pass
from paddle._src.fluid.execution.compiler import CompiledProgram
from paddle._src.fluid.execution.feeds import known_feeds, reads_of, with_batches
from paddle._src.fluid.execution.pruning import pruned
from paddle._src.fluid.framework import Operator, Program, as_list, default_main_program, name_of
from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.ir import ProgramDesc
from refluid.runtime import Scope, as_fetched, fetched_array, fetched_tensor, prepare
from refluid.runtime.distributed import Job, Worker, serve, worker_of
from refluid.runtime.distributed.data_parallel import DataParallel
from refluid.runtime.distributed.partition import partition_program
from refluid.runtime.distributed.shards import merge_fetches, split_feed
from refluid.runtime.distributed.state import state_names
from refluid.runtime.places import AnyPlace, CPUPlace, CUDAPlace, is_compiled_with_cuda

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
    """Compiles a program the first time that it runs with given feeds and fetches.

    Args:
        place: `CPUPlace()` or `CUDAPlace(n)`. By default the first GPU if there is one, or else the
            CPU.
    """

    @accepts_earlier(renamed={"places": "place"})
    def __init__(self, place: AnyPlace | None = None) -> None:
        if isinstance(place, list | tuple) and place:  # Until 2018 it took a list.
            place = place[0]
        self.place = place or (CUDAPlace(0) if is_compiled_with_cuda() else CPUPlace())
        if not isinstance(self.place, AnyPlace):
            raise TypeError(f"an Executor takes a place such as CPUPlace(), not {place!r}")
        self._closed = False
        self._worker: Worker | None = None

    def close(self) -> None:
        """If it trained in a job of several processes, this waits until all have finished."""
        self._closed = True
        if self._worker:
            self._worker.leave()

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
        scope = scope or _scope
        prune_to: list[Any] | None = [*fetches, *target_ops] if use_prune or target_ops else None
        if isinstance(program, CompiledProgram):
            places = program._bind(scope, self.place)
            for step in program._earlier_steps():
                self.run(step, feed, prune_to, scope=scope, return_numpy=False, use_prune=use_prune)
            ir, program, average = program._description(), program._program, program._averages
            scope, devices = places.scope, places.devices
        elif isinstance(program, Program):
            places, devices = None, [self.place.device]
            ir, average, return_merged = program.ir, True, True
        else:
            raise TypeError(f"Executor.run takes a Program, not {type(program).__name__}")
        job = program._job
        if job and job.is_server:
            serve(job, ir, scope)
            return []
        worker = job and self._worker_for(job, ir)
        shards = None
        is_whole = devices[1:] and isinstance(feed, dict) and not ir.cached(reads_of)
        if places and is_whole and not job and prune_to is None:
            feed = known_feeds(program, feed)
            shards = places.run_whole(ir, feed, fetches, average, return_merged)
        if shards is None:
            ir, feeds = _sharded(program, ir, devices, feed, prune_to)
            if worker or devices[1:]:
                places = places or DataParallel(scope, devices)
                shards = places.run(ir, feeds, fetches, average, worker, return_merged)
            else:
                executable = prepare(ir, tuple(feeds[0]), tuple(fetches), devices[0])
                shards = [[value] for value in executable.run(scope, feeds[0].values())]
        if job and program._starts_job:
            worker_of(job).after_startup(scope, state_names(ir))
        if return_merged:
            return [convert(*merge_fetches(name, each)) for name, each in zip(fetches, shards)]
        return [[convert(*value) for value in each] for each in shards]

    def _worker_for(self, job: Job, program: ProgramDesc) -> Worker | None:
        """A program that does not train, such as a clone for testing, runs by itself."""
        if not program.cached(partition_program).losses:
            return None
        self._worker = worker_of(job)
        return self._worker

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
        In a job of several processes, it returns when all workers have finished their pass.
        """
        if dataset is None:
            raise RuntimeError("train_from_dataset and infer_from_dataset need a dataset")
        labels, fetches = as_list(fetch_info), as_list(fetch_list)
        if len(labels) != len(fetches):
            raise AssertionError("fetch_info must have a label for each variable in fetch_list")
        program = getattr(program, "_program", program) or default_main_program()
        run = partial(self.run, program, scope=scope)
        if worker := program._job and self._worker_for(program._job, program.ir):
            # Even a worker without data starts with the others.
            worker.prepare(scope or _scope, state_names(program.ir))
        run_pass(run, program, dataset, list(zip(labels, fetches)), print_period, fetch_handler)
        if worker:
            worker.wait()

    @wraps(train_from_dataset, assigned=())
    def infer_from_dataset(self, program: Any = None, *others: Any, **named: Any) -> None:
        """The same, except that a program for parameter servers does not train."""
        program = getattr(program, "_program", program) or default_main_program()
        if program._job and program._job.servers:
            program = program.clone(for_test=True)
        self.train_from_dataset(program, *others, **named)


def _sharded(
    program: Program, ir: ProgramDesc, devices: list[torch.device], feed: Any, prune_to: Any
) -> tuple[ProgramDesc, list[dict[str, Any]]]:
    """What is to run, and each place's feed."""
    places = len(devices)
    if isinstance(feed, list | tuple) and places > 1:
        feeds = [known_feeds(program, each) for each in feed if each]
    else:
        feeds = split_feed(ir, known_feeds(program, feed), places)
    feeds = feeds or [{}] * places
    if prune_to is not None:
        ir, feeds = pruned(ir, feeds, prune_to)
    return ir, with_batches(feeds, ir.cached(reads_of), devices)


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
