"""A process that trains in step with others.

Whatever the workers do together starts with a round, in which each says what it has come for. So a
worker that has run out of data can wait while the rest go on without it, and workers that have
come for different things get an error instead of each other's bytes.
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
from refluid.runtime.distributed.gradients import Gradients, Layout, entries_of, message_size
from refluid.runtime.distributed.job import Job
from refluid.runtime.distributed.rendezvous import Meeting, Team
from refluid.runtime.distributed.state import receive_state, send_state
from refluid.runtime.scope import Scope


class Aim(IntEnum):
    START = 0
    STEP = 1
    WAIT = 2
    LEAVE = 3


class Notice(NamedTuple):
    """What a worker says in a round."""

    aim: int
    steps_taken: int
    fingerprint: int
    message_size: int


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._meeting = Meeting(job)
        self._layout = lru_cache(maxsize=8)(Layout)
        self._joined = self._left = False
        self._steps_taken = 0
        # The variables of each scope that the workers have made equal.
        self._equal: WeakKeyDictionary[Scope, frozenset[str]] = WeakKeyDictionary()
        # Where it trains, and which variables its steps change.
        self._scope = Scope()
        self._trained: frozenset[str] = frozenset()

    def after_startup(self, scope: Scope, names: frozenset[str]) -> None:
        """The first startup program gives all workers the same values. Later ones are local."""
        if not self._joined:
            self.prepare(scope, names)
        # A checkpoint may yet be loaded, and perhaps by the first worker alone.
        self._equal.pop(scope, None)

    def prepare(self, scope: Scope, names: frozenset[str]) -> None:
        """Before the first step with these variables, take the first worker's values of them."""
        self._scope = scope
        equal = self._equal.get(scope, frozenset())
        if names <= equal and self._joined:
            return
        with self._talking():
            ranks = tuple(self._round(Aim.START))
            self._copy_state(ranks, names - equal)
        self._equal[scope] = equal | names

    def combined(
        self, gradients: Gradients, trained: frozenset[str], device: torch.device, average: bool
    ) -> Gradients:
        """The mean, or the sum, of the gradients of all workers that take this step."""
        layout = self._layout(entries_of(gradients), device)
        rows = layout.packed_rows(gradients)
        with self._talking():
            notices = self._round(Aim.STEP, layout.fingerprint, message_size(rows))
            self._steps_taken += 1
            if not trained <= self._trained:
                self._trained |= trained
            if len(notices) == 1:
                return gradients
            longest = max(notice.message_size for notice in notices.values())
            scale = 1 / len(notices) if average else 1.0
            return layout.summed(
                self._meeting.team(notices, device), gradients, rows, longest, scale
            )

    @contextmanager
    def together(self) -> Iterator[Team]:
        """Wait for the others, and give the team of those that have not left."""
        with self._talking():
            yield self._meeting.team(self._idle(Aim.WAIT))

    def wait(self) -> None:
        """Return when no worker has a step to take, with what the others learnt meanwhile."""
        with self._talking():
            self._idle(Aim.WAIT)

    def leave(self) -> None:
        """Take no more steps, and return when all have finished."""
        if self._left or self._meeting.failure:
            return
        with self._talking():
            while self._idle(Aim.LEAVE):
                pass
            if self.job.servers:
                self._meeting.everyone().wait_for_the_end()
        self._left = True

    @contextmanager
    def _talking(self) -> Iterator[None]:
        if self._left:
            raise ClusterError(f"{self.job} has left its job, by close() or stop_worker()")
        with self._meeting.talking():
            if not self._joined:
                self._join()
            yield

    def _join(self) -> None:
        job = self.job
        self._meeting.everyone()
        self._joined = True
        if job.servers:
            receive_state(self._meeting.team(range(job.workers + 1)), job.host_rank, self._scope)
            # Scripts for parameter servers often just end, some sooner than others.
            atexit.register(self._leave_at_exit, os.getpid())

    def _leave_at_exit(self, process: int) -> None:
        crashed = hasattr(sys, "last_value")
        if os.getpid() == process and not crashed:
            with suppress(ClusterError):
                self.leave()

    def _notices(self, aim: Aim, fingerprint: int = 0, size: int = 0) -> dict[int, Notice]:
        own = torch.tensor(Notice(aim, self._steps_taken, fingerprint, size))
        rows = self._meeting.team(range(self.job.workers)).gather(own).tolist()
        notices = dict(enumerate(map(Notice._make, rows)))
        if len({(n.aim, n.fingerprint) for n in notices.values() if n.aim < Aim.WAIT}) > 1:
            self._meeting.failure = (
                "the workers are training different programs. All must build the same network, "
                "with the same variable names, and run their training programs in the same order."
            )
            raise ClusterError(self._meeting.failure)
        return notices

    def _round(self, aim: Aim, fingerprint: int = 0, size: int = 0) -> dict[int, Notice]:
        """The notices, by rank, of the workers that have the same aim."""
        notices = self._notices(aim, fingerprint, size)
        return {rank: notice for rank, notice in notices.items() if notice.aim == aim}

    def _idle(self, aim: Aim) -> list[int]:
        """Sit out the others' steps, then catch up. Returns the ranks that have not left."""
        notices = self._notices(aim)
        while any(notice.aim < Aim.WAIT for notice in notices.values()):
            notices = self._notices(aim)
        ahead = max(notices, key=lambda rank: notices[rank].steps_taken)
        most = notices[ahead].steps_taken
        behind = [rank for rank, notice in notices.items() if notice.steps_taken < most]
        if self.job.rank in (ahead, *behind):
            self._copy_state((ahead, *behind), self._trained)
        self._steps_taken = most
        return [rank for rank, notice in notices.items() if notice.aim == Aim.WAIT]

    def _copy_state(self, ranks: tuple[int, ...], names: frozenset[str]) -> None:
        """From the first of these workers to the rest."""
        if len(ranks) > 1:
            team = self._meeting.team(sorted(ranks))
            if self.job.rank == ranks[0]:
                send_state(team, ranks[0], self._scope, names)
            else:
                receive_state(team, ranks[0], self._scope)


@cache
def worker_of(job: Job) -> Worker:
    """This process as a worker of the job. All its programs share the connections."""
    return Worker(job)
