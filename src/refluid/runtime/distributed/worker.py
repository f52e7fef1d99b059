"""A process that trains in step with others.

Each collective starts with an all-gather of what every worker intends. So a worker that has run out
of data can wait while the rest go on without it, and workers that intend different collectives get
an error instead of each other's bytes.
"""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from refluid.errors import ClusterError
from refluid.ops.state.collectives import use_worker
from refluid.runtime.distributed.gradients import Gradients, GradReducer, grad_specs, message_size
from refluid.runtime.distributed.job import Job
from refluid.runtime.distributed.rendezvous import ProcessGroup, Rendezvous
from refluid.runtime.distributed.state import receive_state, send_state
from refluid.runtime.scope import Scope


class Intent(IntEnum):
    START = 0
    STEP = 1
    WAIT = 2
    LEAVE = 3


class Status(NamedTuple):
    """What a worker all-gathers before each collective."""

    intent: int
    steps_taken: int
    fingerprint: int
    message_size: int


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._rendezvous = Rendezvous(job)
        self._reducer = lru_cache(maxsize=8)(GradReducer)
        self._joined = self._left = False
        self._steps_taken = 0
        # The variables of each scope that the workers have synchronized.
        self._synced: WeakKeyDictionary[Scope, frozenset[str]] = WeakKeyDictionary()
        # Where it trains, and which variables its steps change.
        self._scope = Scope()
        self._trained: frozenset[str] = frozenset()

    def after_startup(self, scope: Scope, names: frozenset[str]) -> None:
        """The first startup program gives all workers the same values. Later ones are local."""
        if not self._joined:
            self.prepare(scope, names)
        # A checkpoint may yet be loaded, and perhaps by the first worker alone.
        self._synced.pop(scope, None)

    def prepare(self, scope: Scope, names: frozenset[str]) -> None:
        """Before the first step with these variables, take the first worker's values of them."""
        self._scope = scope
        synced = self._synced.get(scope, frozenset())
        if names <= synced and self._joined:
            return
        with self._communicating():
            ranks = tuple(self._peers(Intent.START))
            self._copy_state(ranks, names - synced)
        self._synced[scope] = synced | names

    def all_reduce(
        self, gradients: Gradients, trained: frozenset[str], device: torch.device, average: bool
    ) -> Gradients:
        """The mean, or the sum, of the gradients of all workers that take this step."""
        reducer = self._reducer(grad_specs(gradients), device)
        rows = reducer.pack_sparse(gradients)
        with self._communicating():
            statuses = self._peers(Intent.STEP, reducer.fingerprint, message_size(rows))
            self._steps_taken += 1
            if not trained <= self._trained:
                self._trained |= trained
            if len(statuses) == 1:
                return gradients
            max_message_size = max(status.message_size for status in statuses.values())
            scale = 1 / len(statuses) if average else 1.0
            return reducer.all_reduce(
                self._rendezvous.process_group(statuses, device),
                gradients,
                rows,
                max_message_size,
                scale,
            )

    @contextmanager
    def active_group(self) -> Iterator[ProcessGroup]:
        """Wait for the others, and give the process group of those that have not left."""
        with self._communicating():
            yield self._rendezvous.process_group(self._idle(Intent.WAIT))

    def wait(self) -> None:
        """Return when no worker has a step to take, with what the others learnt meanwhile."""
        with self._communicating():
            self._idle(Intent.WAIT)

    def leave(self) -> None:
        """Take no more steps, and return when all have finished."""
        if self._left or self._rendezvous.failure:
            return
        with self._communicating():
            while self._idle(Intent.LEAVE):
                pass
            if self.job.servers:
                self._rendezvous.world().final_barrier()
        self._left = True

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        if self._left:
            raise ClusterError(f"{self.job} has left its job, by close() or stop_worker()")
        with self._rendezvous.error_context():
            if not self._joined:
                self._join()
            yield

    def _join(self) -> None:
        job = self.job
        self._rendezvous.world()
        self._joined = True
        if job.servers:
            receive_state(
                self._rendezvous.process_group(range(job.workers + 1)), job.host_rank, self._scope
            )
            # Scripts for parameter servers often just end, some sooner than others.
            atexit.register(self._leave_at_exit, os.getpid())

    def _leave_at_exit(self, process: int) -> None:
        crashed = hasattr(sys, "last_value")
        if os.getpid() == process and not crashed:
            with suppress(ClusterError):
                self.leave()

    def _all_gather_status(
        self, intent: Intent, fingerprint: int = 0, size: int = 0
    ) -> dict[int, Status]:
        own = torch.tensor(Status(intent, self._steps_taken, fingerprint, size))
        rows = self._rendezvous.process_group(range(self.job.workers)).all_gather(own).tolist()
        statuses = dict(enumerate(map(Status._make, rows)))
        if (
            len({(n.intent, n.fingerprint) for n in statuses.values() if n.intent < Intent.WAIT})
            > 1
        ):
            self._rendezvous.failure = (
                "the workers are training different programs. All must build the same network, "
                "with the same variable names, and run their training programs in the same order."
            )
            raise ClusterError(self._rendezvous.failure)
        return statuses

    def _peers(self, intent: Intent, fingerprint: int = 0, size: int = 0) -> dict[int, Status]:
        """The statuses, by rank, of the workers that have the same intent."""
        statuses = self._all_gather_status(intent, fingerprint, size)
        return {rank: status for rank, status in statuses.items() if status.intent == intent}

    def _idle(self, intent: Intent) -> list[int]:
        """Sit out the others' steps, then catch up. Returns the ranks that have not left."""
        statuses = self._all_gather_status(intent)
        while any(status.intent < Intent.WAIT for status in statuses.values()):
            statuses = self._all_gather_status(intent)
        ahead = max(statuses, key=lambda rank: statuses[rank].steps_taken)
        most = statuses[ahead].steps_taken
        behind = [rank for rank, status in statuses.items() if status.steps_taken < most]
        if self.job.rank in (ahead, *behind):
            self._copy_state((ahead, *behind), self._trained)
        self._steps_taken = most
        return [rank for rank, status in statuses.items() if status.intent == Intent.WAIT]

    def _copy_state(self, ranks: tuple[int, ...], names: frozenset[str]) -> None:
        """From the first of these workers to the rest."""
        if len(ranks) > 1:
            group = self._rendezvous.process_group(sorted(ranks))
            if self.job.rank == ranks[0]:
                send_state(group, ranks[0], self._scope, names)
            else:
                receive_state(group, ranks[0], self._scope)


@cache
def worker_of(job: Job) -> Worker:
    """This process as a worker of the job. All its programs share the connections."""
    worker = Worker(job)
    use_worker(lambda: worker)
    return worker
