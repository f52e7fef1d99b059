"""Runs one program on several places, each with its share of a batch, and updates once."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from refluid.compiler import Held
from refluid.errors import FeedError
from refluid.ir import NO_LOD, ProgramDesc, grad_name
from refluid.kernels import default_modes
from refluid.ops.values import moved
from refluid.runtime.cluster import Worker
from refluid.runtime.cluster.gradients import Gradients
from refluid.runtime.feeds import fed_value
from refluid.runtime.locking import training_step
from refluid.runtime.runner import Runner, runner_for
from refluid.runtime.scope import Scope
from refluid.runtime.shares import summed
from refluid.runtime.stages import Stage, Stages, cut
from refluid.runtime.transaction import owned

# What one place knows during a run, besides its state.
Values = dict[str, Held]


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
        self._stamps: dict[str, int] = {}

    def prepare(self, runner: Runner) -> None:
        read = [] if self._shares_memory else runner.reads
        for name in {*self._stamps, *self._private(runner), *read}:
            original = self._main.cell(name)
            if self._stamps.get(name) != original.stamp:
                value, lod = original.held
                there = moved(value, self._device)
                self.scope.var(name).get_tensor().hold(
                    owned(value) if there is value else there, lod
                )
                self._stamps[name] = original.stamp

    def keep_own(self, runner: Runner) -> None:
        """Note that the first place has just made the same writes as this one."""
        for name in self._private(runner):
            self._stamps[name] = self._main.cell(name).stamp

    def _private(self, runner: Runner) -> set[str]:
        written = set(runner.writes)
        return written & {"@LR_DECAY_COUNTER@"} if self._shares_state else written


class Places:
    """Several devices, with their state. Programs that share variables share one of these."""

    def __init__(
        self, scope: Scope, devices: Sequence[torch.device], shares_state: bool = False
    ) -> None:
        self.scope = scope
        self.devices = list(devices)
        self._replicas = [
            Replica(scope, each, each == devices[0], shares_state) for each in devices[1:]
        ]

    @default_modes
    @training_step
    def run(
        self,
        program: ProgramDesc,
        feeds: Sequence[Mapping[str, Any]],
        fetches: Sequence[str],
        average: bool = True,
        worker: Worker | None = None,
    ) -> list[list[Held]]:
        """Each fetch's value on each place that has a feed. Training needs a feed for all.

        The places' gradients are averaged, or else summed, and so are those of a job's workers.
        """
        stages = program.cached(cut)
        self._check_feeds(feeds, training=bool(stages.losses))
        places = [self._fed(program, feed, device) for feed, device in zip(feeds, self.devices)]
        if worker and stages.losses:
            worker.prepare(self.scope, stages.state)
        if average and len(places) > 1:
            self._seed(program, stages.losses, places)
        update, rest = stages.update, stages.rest
        from_rest = rest.writes.intersection(fetches)
        remaining = {*fetches} - from_rest | rest.needs
        from_update = remaining & (update.writes | stages.summed)
        needed = update.needs | remaining & stages.summed | remaining - from_update
        self._run_on_each(stages.gradients, places, tuple(places[0]), needed, stages.summed)
        if stages.losses:
            device = self.devices[0]
            gradients: Gradients = {
                name: summed([each[name][0] for each in places], device)
                for name in sorted(stages.summed.intersection(places[0]))
            }
            if worker:
                # Not those that are only fetched, since the workers' fetches may differ.
                used = {n: g for n, g in gradients.items() if n in update.needs or n in rest.needs}
                gradients = {**gradients, **worker.combined(used, stages.trained, device, average)}
            self._update(stages, places, gradients, sorted(from_update))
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
    def _fed(program: ProgramDesc, feed: Mapping[str, Any], device: torch.device) -> Values:
        declared = program.blocks[0].vars
        return {name: fed_value(declared[name], feed[name], device) for name in sorted(feed)}

    def _seed(self, program: ProgramDesc, losses: Sequence[str], places: list[Values]) -> None:
        for name in map(grad_name, losses):
            var = program.blocks[0].vars[name]
            for values, device in zip(places, self.devices):
                values[name] = fed_value(var, [1 / len(places)], device)

    def _run_on_each(
        self,
        stage: Stage,
        places: list[Values],
        given: tuple[str, ...],
        names: Collection[str],
        fresh: Collection[str] = (),
    ) -> None:
        """Run a stage on each place's `given` values, and add those that are named to them."""
        wanted = tuple(sorted(names))
        runners = [runner_for(stage.program, given, wanted, device) for device in self.devices]
        for replica, runner in zip(self._replicas, runners[1:]):
            replica.prepare(runner)
        scopes = [self.scope, *(replica.scope for replica in self._replicas)]
        for values, runner, scope, device in zip(places, runners, scopes, self.devices):
            fed = [(moved(values[name][0], device), values[name][1]) for name in given]
            results = runner.run_on(scope, fed)
            # A result may view a parameter, which is about to change.
            for name, (value, lod) in zip(wanted, results):
                values[name] = (value if name in fresh else owned(value)), lod
        for replica in self._replicas:
            replica.keep_own(runners[0])

    def _update(
        self, stages: Stages, places: list[Values], gradients: Gradients, wanted: list[str]
    ) -> None:
        """Whatever it reads besides gradients, such as a learning rate, is the first place's."""
        device, program = self.devices[0], stages.update.program
        values = places[0] | {name: (gradient, NO_LOD) for name, gradient in gradients.items()}
        given = tuple(sorted(stages.update.needs | stages.summed.intersection(wanted)))
        runner = runner_for(program, given, tuple(wanted), device)
        results = runner.run_on(self.scope, [values[name] for name in given])
        for each in places:
            each.update(zip(wanted, results))
