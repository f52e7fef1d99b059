"""Running readers in forked processes."""

import contextlib
import multiprocessing
import pickle
import traceback
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any

from paddle._src.reader.prefetch import Failure, Prefetcher, unwrap
from paddle._src.reader.types import Reader

_PATIENCE_SECONDS = 1.0


class _Finished:
    """A worker's last message."""


def multiprocess_reader(
    readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Run each reader in a process of its own, and merge their samples.

    With `use_pipe` the readers take turns, and tuples arrive as lists. Without it samples come
    as they are ready, and up to `queue_size` of them wait for the consumer.
    On a system that cannot fork, the readers take turns in this process.

    Args:
        readers: A list of readers.
    """
    if not isinstance(readers, list | tuple) or not readers:
        raise ValueError("multiprocess_reader needs a list of one or more readers")

    if "fork" not in multiprocessing.get_all_start_methods():
        return lambda: _round_robin(readers, tuples_as_lists=use_pipe)

    def merged() -> Iterator[Any]:
        workers: list[_Worker] = []
        # This also runs at exit, before multiprocessing waits for its children.
        kill_workers = Finalize(None, _kill, (workers,), exitpriority=0)
        try:
            for reader in readers:
                workers.append(_Worker(reader, workers, tuples_as_lists=use_pipe))
            if use_pipe:
                yield from _merge(workers, round_robin=True)
            else:
                with Prefetcher(_merge(workers, round_robin=False), queue_size) as samples:
                    yield from samples
            for worker in workers:
                worker.process.join(_PATIENCE_SECONDS)
        finally:
            kill_workers()

    return merged


def _round_robin(readers: Sequence[Reader], tuples_as_lists: bool) -> Iterator[Any]:
    for samples in zip_longest(*(reader() for reader in readers), fillvalue=_Finished):
        for sample in samples:
            if sample is not _Finished:
                yield _as_lists(sample) if tuples_as_lists else sample


class _Worker:
    """A forked process, and the pipe that its samples come through."""

    def __init__(self, reader: Reader, elders: list["_Worker"], tuples_as_lists: bool) -> None:
        self.index = len(elders)
        self.pipe, outlet = multiprocessing.Pipe(duplex=False)

        def samples() -> Iterable[Any]:
            return map(_as_lists, reader()) if tuples_as_lists else reader()

        def run() -> None:
            # With the parent as the only listener, its death breaks the pipe and ends the worker.
            for worker in [*elders, self]:
                worker.pipe.close()
            with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
                _send_all(samples, outlet)

        # Not a daemon, since a reader may start processes of its own.
        self.process = multiprocessing.get_context("fork").Process(target=run)
        with outlet:
            self.process.start()

    def receive(self) -> Any:
        # A process that the worker started can hold the pipe open after the worker's death.
        while self.process.is_alive() and not self.pipe.poll(_PATIENCE_SECONDS):
            pass
        with contextlib.suppress(EOFError, OSError):
            if self.pipe.poll():
                return self.pipe.recv()
        self.process.join(_PATIENCE_SECONDS)
        raise RuntimeError(
            f"The process of reader {self.index} died with exit code {self.process.exitcode}"
        )


def _merge(workers: list[_Worker], round_robin: bool) -> Iterator[Any]:
    active = list(workers)
    while active:
        for worker in list(active) if round_robin else _ready(active):
            message = worker.receive()
            if message is _Finished:
                active.remove(worker)
            else:
                yield unwrap(message)


def _ready(workers: list[_Worker]) -> list[_Worker]:
    ready = wait([worker.pipe for worker in workers], _PATIENCE_SECONDS)
    return [worker for worker in workers if worker.pipe in ready or not worker.process.is_alive()]


def _kill(workers: list[_Worker]) -> None:
    # SIGTERM would run the handlers that the training script installed for itself.
    for worker in workers:
        worker.process.kill()
        worker.process.join()


def _send_all(reader: Reader, outlet: Connection) -> None:
    try:
        for sample in reader():
            outlet.send(sample)
    except Exception as error:
        outlet.send(Failure(_portable(error)))
    else:
        outlet.send(_Finished)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if pickle cannot carry it."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the reader's process:\n{trace}")
    return error


def _as_lists(value: Any) -> Any:
    """Turn tuples into lists, as the JSON in Fluid's pipes did."""
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_lists(item) for key, item in value.items()}
    return value
