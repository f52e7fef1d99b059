"""Runs one program on several places, each with its shard of a batch, and updates once."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import torch

from refluid.core.modes import default_modes
from refluid.core.values import Ragged, moved
from refluid.errors import EnforceNotMet, FeedError
from refluid.ir import ProgramDesc, grad_name
from refluid.runtime.distributed.gradients import Gradients
from refluid.runtime.distributed.joined_batch import JoinedBatch, join_feeds, whole_batch
from refluid.runtime.distributed.joining import JoinedProgram, join_places, on_place
from refluid.runtime.distributed.partition import Partition, PartitionedProgram, partition_program
from refluid.runtime.distributed.shards import sum_gradients
from refluid.runtime.distributed.worker import Worker
from refluid.runtime.executable import prepare
from refluid.runtime.feeds import fed_value
from refluid.runtime.locking import training_step
from refluid.runtime.scope import Scope
from refluid.runtime.transaction import owned

# What one place knows during a run, besides its state.
Values = dict[str, Ragged]
# It is the same on all places.
_STEP_COUNTER = frozenset({"@LR_DECAY_COUNTER@"})


class Replica:
    """The state of a place other than the first, whose state is the `main` scope.

    It has its own copy of what it writes, such as running statistics, and on another device of
    what it reads too. A copy is renewed when anything but the same step changes the original.
    With `shares_state` it writes to the originals, but for the counter of learning rate schedules.
    """

    def __init__(
        self, main: Scope, device: torch.device, shares_memory: bool, shares_state: bool
    ) -> None:
        self.scope = main.new_scope()
        self._main = main
        self._device = device
        self._shares_memory = shares_memory
        self._shares_state = shares_state
        self._versions: dict[str, int] = {}

    @property
    def copied(self) -> Set[str]:
        return self._versions.keys()

    def sync(self, reads: Iterable[str], writes: Iterable[str]) -> None:
        read = [] if self._shares_memory else reads
        for name in {*self._versions, *self._private(writes), *read}:
            original = self._main.variable(name)
            if self._versions.get(name) != original.version:
                value, lod = original.value
                there = moved(value, self._device)
                self.scope.var(name).get_tensor().assign(
                    owned(value) if there is value else there, lod
                )
                self._versions[name] = original.version

    def mark_synced(self, writes: Iterable[str]) -> None:
        """Note that the first place has just made the same writes as this one."""
        for name in self._private(writes):
            self._versions[name] = self._main.variable(name).version

    def _private(self, writes: Iterable[str]) -> set[str]:
        written = set(writes)
        return written & _STEP_COUNTER if self._shares_state else written


class DataParallel:
    """Several devices, with their state. Programs that share variables share one of these."""

    def __init__(
        self, scope: Scope, devices: Sequence[torch.device], shares_state: bool = False
    ) -> None:
        self.scope = scope
        self.devices = list(devices)
        self._replicas = [
            Replica(scope, each, each == devices[0], shares_state) for each in devices[1:]
        ]
        self._shares_state = shares_state
        self._on_one_device = len(set(devices)) == 1 < len(devices)
        # It also holds the other places' state, under the names that a joined program uses.
        self._joined_scope = scope.new_scope()

    @default_modes
    def run_whole(
        self,
        program: ProgramDesc,
        feed: Mapping[str, Any],
        fetches: Sequence[str],
        average: bool,
        merged: bool,
    ) -> list[list[Ragged]] | None:
        """`run` on the shards of one feed, without cutting it up. None if that cannot be done."""
        batch = self._on_one_device and whole_batch(program, feed, self.devices)
        return self._run_joined(program, batch, fetches, average, merged) if batch else None

    def _run_joined(
        self,
        program: ProgramDesc,
        batch: JoinedBatch,
        fetches: Sequence[str],
        average: bool,
        merged: bool,
    ) -> list[list[Ragged]] | None:
        joined = self._joined(program, batch, tuple(fetches), average)
        if joined is None:
            return None
        replicas, scope = self._replicas[: batch.places - 1], self.scope
        executable = prepare(joined.program, batch.names, joined.fetched, self.devices[0])
        with training_step:
            for place, replica in enumerate(replicas if joined.private else (), 1):
                scope = self._joined_scope
                replica.sync((), joined.private)
                for name in joined.private:
                    scope.variables[on_place(name, place)] = replica.scope.variable(name)
            try:
                results = executable.run_on(scope, batch.values)
            except EnforceNotMet:
                return None  # Nothing has changed, and a place by itself says what is wrong.
            for replica in self._replicas:
                replica.mark_synced(joined.writes)
        values = dict(zip(joined.fetched, results))
        return [
            [values[name] for name in names]
            if merged or not layout
            else batch.shards(values[names[0]], layout)
            for names, layout in joined.fetches
        ]

    def _joined(
        self, program: ProgramDesc, batch: JoinedBatch, fetches: tuple[str, ...], average: bool
    ) -> JoinedProgram | None:
        parts = program.cached(partition_program)
        if parts.losses and batch.places < len(self.devices):
            return None
        if (
            self._shares_state
            and parts.state & (parts.gradients.writes | parts.rest.writes) - _STEP_COUNTER
        ):
            return None  # The places write it in turn.
        request = join_places, batch.depths, fetches, batch.places, average
        joined = program.cached(*request, frozenset())
        if joined and (copied := self._replicas[0].copied - joined.private - _STEP_COUNTER):
            return program.cached(*request, joined.private | parts.state & copied)
        return joined

    @default_modes
    @training_step
    def run(
        self,
        program: ProgramDesc,
        feeds: Sequence[Mapping[str, Any]],
        fetches: Sequence[str],
        average: bool = True,
        worker: Worker | None = None,
        merged: bool = False,
    ) -> list[list[Ragged]]:
        """Each fetch's value on each place that has a feed. Training needs a feed for all.

        The places' gradients are averaged, or else summed, and so are those of a job's workers.
        With `merged`, a fetch may have just one value: those of the places, one after another.
        """
        parts = program.cached(partition_program)
        self._check_feeds(feeds, training=bool(parts.losses))
        places = [
            self._feed_values(program, feed, device) for feed, device in zip(feeds, self.devices)
        ]
        batch = self._on_one_device and not worker and join_feeds(program, places)
        found = self._run_joined(program, batch, fetches, average, merged) if batch else None
        if found is not None:
            return found
        if worker and parts.losses:
            worker.prepare(self.scope, parts.state)
        if average and len(places) > 1:
            self._seed_gradients(program, parts.losses, places)
        update, rest = parts.update, parts.rest
        from_rest = rest.writes.intersection(fetches)
        remaining = {*fetches} - from_rest | rest.needs
        from_update = remaining & (update.writes | parts.summed)
        needed = update.needs | remaining & parts.summed | remaining - from_update
        self._run_on_each(parts.gradients, places, tuple(places[0]), needed, parts.summed)
        if parts.losses:
            device = self.devices[0]
            gradients: Gradients = {
                name: sum_gradients([each[name].rows for each in places], device)
                for name in sorted(parts.summed.intersection(places[0]))
            }
            if worker:
                # Not those that are only fetched, since the workers' fetches may differ.
                used = {n: g for n, g in gradients.items() if n in update.needs or n in rest.needs}
                gradients = {**gradients, **worker.all_reduce(used, parts.trained, device, average)}
            self._update(parts, places, gradients, sorted(from_update))
        if rest.writes:
            self._run_on_each(rest, places, tuple(sorted(rest.needs)), from_rest)
        return [[values[name] for values in places] for name in fetches]

    def _check_feeds(self, feeds: Sequence[Mapping[str, Any]], training: bool) -> None:
        count = len(self.devices)
        if not (count if training else 1) <= len(feeds) <= count:
            raise FeedError(
                f"there is data for {len(feeds)} places, but the program runs on {count}. "
                "In training, every place needs some: drop the last batch, or use fewer places."
            )
        if any(feed.keys() != feeds[0].keys() for feed in feeds):
            raise FeedError("every place must be fed the same variables")

    @staticmethod
    def _feed_values(program: ProgramDesc, feed: Mapping[str, Any], device: torch.device) -> Values:
        declared = program.blocks[0].vars
        return {name: fed_value(declared[name], feed[name], device) for name in sorted(feed)}

    def _seed_gradients(
        self, program: ProgramDesc, losses: Sequence[str], places: list[Values]
    ) -> None:
        for name in map(grad_name, losses):
            var = program.blocks[0].vars[name]
            for values, device in zip(places, self.devices):
                values[name] = fed_value(var, [1 / len(places)], device)

    def _run_on_each(
        self,
        part: Partition,
        places: list[Values],
        given: tuple[str, ...],
        names: Collection[str],
        fresh: Collection[str] = (),
    ) -> None:
        """Run a partition on each place's `given` values, and add those that are named to them."""
        wanted = tuple(sorted(names))
        executables = [prepare(part.program, given, wanted, device) for device in self.devices]
        for replica, executable in zip(self._replicas, executables[1:]):
            replica.sync(executable.reads, executable.writes)
        scopes = [self.scope, *(replica.scope for replica in self._replicas)]
        for values, executable, scope, device in zip(places, executables, scopes, self.devices):
            fed = [Ragged(moved(values[name].rows, device), values[name].lod) for name in given]
            results = executable.run_on(scope, fed)
            # A result may view a parameter, which is about to change.
            for name, (value, lod) in zip(wanted, results):
                values[name] = Ragged(value if name in fresh else owned(value), lod)
        for replica in self._replicas:
            replica.mark_synced(executables[0].writes)

    def _update(
        self,
        parts: PartitionedProgram,
        places: list[Values],
        gradients: Gradients,
        wanted: list[str],
    ) -> None:
        """Whatever it reads besides gradients, such as a learning rate, is the first place's."""
        device, program = self.devices[0], parts.update.program
        values = places[0] | {name: Ragged(gradient) for name, gradient in gradients.items()}
        given = tuple(sorted(parts.update.needs | parts.summed.intersection(wanted)))
        executable = prepare(program, given, tuple(wanted), device)
        results = executable.run_on(self.scope, [values[name] for name in given])
        for each in places:
            each.update(zip(wanted, results))
