"""The training loop of 2018's high-level API."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from paddle._src.fluid import io
from paddle._src.fluid.data.data_feeder import DataFeeder
from paddle._src.fluid.execution.compiler import CompiledProgram
from paddle._src.fluid.execution.executor import Executor, scope_guard
from paddle._src.fluid.framework import Program, as_list, program_guard, unique_name
from paddle._src.fluid.legacy import checkpoints
from paddle._src.fluid.optimizer import Optimizer
from paddle._src.reader.types import Reader
from refluid.errors import FormatError, Unsupported
from refluid.formats.folder import saved_folder
from refluid.formats.paths import StrPath
from refluid.runtime import Scope
from refluid.runtime.places import AnyPlace

__all__ = [
    "BeginEpochEvent",
    "BeginStepEvent",
    "CheckpointConfig",
    "EndEpochEvent",
    "EndStepEvent",
    "Trainer",
]

FeedOrder = Sequence[str] | Mapping[str, int] | None
_POSITION_FILES = ("trainer_0/epoch_id", "trainer_0/step_id")


class BeginEpochEvent:
    def __init__(self, epoch_id: int) -> None:
        self.epoch = epoch_id


class EndEpochEvent:
    def __init__(self, epoch_id: int) -> None:
        self.epoch = epoch_id


class BeginStepEvent:
    """Clear `fetch_metrics` to take the step without fetching anything."""

    def __init__(self, epoch_id: int, step_id: int) -> None:
        self.epoch, self.step = epoch_id, step_id
        self.fetch_metrics = True


class EndStepEvent:
    """`metrics` holds the value of each output of `train_func`."""

    def __init__(self, epoch_id: int, step_id: int, metrics: list[Any]) -> None:
        self.epoch, self.step, self.metrics = epoch_id, step_id, metrics


@dataclass
class CheckpointConfig:
    """Where and how often a Trainer saves, so that a run which was killed can go on."""

    checkpoint_dir: StrPath | None = None
    max_num_checkpoints: int = 3
    epoch_interval: int = 1
    step_interval: int = 10

    def __post_init__(self) -> None:
        if min(self.max_num_checkpoints, self.epoch_interval, self.step_interval) < 1:
            raise AssertionError("max_num_checkpoints and the intervals must be at least 1")
        self.checkpoint_dir = self.checkpoint_dir or os.getcwd()


class Trainer:
    """Trains, in programs and a scope of its own, the loss that `train_func` returns first.

    The second argument is a function that returns an optimizer, or the optimizer itself.
    """

    def __init__(
        self,
        train_func: Callable[[], Any],
        optimizer_func: Callable[[], Optimizer] | Optimizer | None = None,
        param_path: StrPath | None = None,
        place: AnyPlace | None = None,
        parallel: bool = False,
        checkpoint_config: CheckpointConfig | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        for name in os.environ.keys() & {"PADDLE_TRAINING_ROLE", "PADDLE_TRAINER_IPS"}:
            raise Unsupported(f"{name} is set, but a Trainer runs in one process")
        self._executor = Executor(place)
        self.place, self.parallel = self._executor.place, parallel
        self.checkpoint_cfg = checkpoint_config
        self.scope = Scope()
        self.train_program, self.startup_program = Program(), Program()
        self._stopped = False
        self._first_epoch = self._first_step = 0
        with self._guard():
            # Names count from 0, as they do in an Inferencer.
            with unique_name.guard():
                self.train_func_outputs = as_list(train_func())
                if not self.train_func_outputs:
                    raise TypeError("train_func must return the loss, or a list with it first")
                self.test_program = self.train_program.clone(for_test=True)
                _optimizer(optimizer_func or optimizer).minimize(self.train_func_outputs[0])
            self._executor.run(self.startup_program)
            self._restore(param_path)

    def train(
        self,
        num_epochs: int,
        event_handler: Callable[[Any], object],
        reader: Reader | None = None,
        feed_order: FeedOrder = None,
    ) -> None:
        """Take a step for each batch, and tell the handler as each epoch and step begins and ends.

        With `parallel`, a step takes a batch for each place.
        """
        if reader is None:
            raise TypeError("Trainer.train needs a reader of batches")
        program: Any = self.train_program
        if self.parallel:
            program = CompiledProgram(program).with_data_parallel(self.train_func_outputs[0].name)
        feeds = self._feeder(feed_order).decorate_reader(reader, multi_devices=self.parallel)
        self._stopped = False
        with self._guard():
            self._run_epochs(num_epochs, event_handler, program, feeds)
        if self.checkpoint_cfg:
            checkpoints.clean_checkpoint(self.checkpoint_cfg.checkpoint_dir)

    def stop(self) -> None:
        """End the training before its next step."""
        self._stopped = True

    def test(self, reader: Reader, feed_order: FeedOrder = None) -> list[Any]:
        """For each output of `train_func`, the mean over the batches of its first element."""
        totals: list[Any] = [0] * len(self.train_func_outputs)
        count = 0
        for feed in map(self._feeder(feed_order).feed, reader()):
            values = self._executor.run(
                self.test_program, feed, self.train_func_outputs, scope=self.scope
            )
            totals = [total + value[0] for total, value in zip(totals, values)]
            count += 1
        if not count:
            raise ValueError("Trainer.test: the reader gave no batches")
        return [total / count for total in totals]

    def save_params(self, param_path: StrPath) -> None:
        """Save the parameters and the optimizer's state."""
        with self._guard():
            io.save_persistables(self._executor, param_path)

    def save_inference_model(
        self,
        param_path: StrPath,
        feeded_var_names: Sequence[str],
        target_var_indexes: Sequence[int],
    ) -> None:
        """Save a model of the outputs of `train_func` that have these positions."""
        targets = [self.train_func_outputs[index] for index in target_var_indexes]
        with self._guard():
            io.save_inference_model(param_path, feeded_var_names, targets, self._executor)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with program_guard(self.train_program, self.startup_program), scope_guard(self.scope):
            yield

    def _feeder(self, order: FeedOrder) -> DataFeeder:
        if order is None:
            order = [var.name for var in self.train_program.list_vars() if var.is_data]
        elif isinstance(order, Mapping):
            if sorted(order.values()) != list(range(len(order))):
                raise ValueError(f"feed_order must number its names from 0, not as in {order}")
            order = sorted(order, key=order.__getitem__)
        return DataFeeder(order, self.place, self.train_program)

    def _run_epochs(
        self, count: int, notify: Callable[[Any], object], program: Any, feeds: Reader
    ) -> None:
        first_epoch, first_step = self._first_epoch, self._first_step
        self._first_epoch = self._first_step = 0
        for epoch in range(first_epoch, count):
            notify(BeginEpochEvent(epoch))
            done = first_step if epoch == first_epoch else 0
            for step, feed in islice(enumerate(feeds()), done, None):
                if self._stopped:
                    return
                notify(begin := BeginStepEvent(epoch, step))
                fetches = self.train_func_outputs if begin.fetch_metrics else []
                metrics = self._executor.run(program, feed, fetches, scope=self.scope)
                self._save_checkpoint(epoch, step)
                notify(EndStepEvent(epoch, step, metrics))
            notify(EndEpochEvent(epoch))

    def _save_checkpoint(self, epoch: int, step: int) -> None:
        config = self.checkpoint_cfg
        if config and epoch % config.epoch_interval == step % config.step_interval == 0:
            position = {name: b"%d" % n for name, n in zip(_POSITION_FILES, (epoch, step))}
            checkpoints.add_checkpoint(
                config.checkpoint_dir, self.train_program, config.max_num_checkpoints, position
            )

    def _restore(self, param_path: StrPath | None) -> None:
        config = self.checkpoint_cfg
        if config and (saved := checkpoints.checkpoints_in(config.checkpoint_dir)):
            self._resume(saved[max(saved)])
        elif param_path and os.path.exists(param_path):
            io.load_persistables(self._executor, param_path)
        elif param_path:
            warnings.warn(f"there is no {param_path}, so training starts afresh", stacklevel=3)

    def _resume(self, checkpoint: Path) -> None:
        with saved_folder(checkpoint) as saved:
            epoch, step = (saved.read(name).strip() for name in _POSITION_FILES)
        if not all(text.isdigit() and len(text) < 19 for text in (epoch, step)):
            raise FormatError(f"{checkpoint} is damaged: its epoch and step are not numbers")
        io.load_persistables(self._executor, checkpoint)
        self._first_epoch, self._first_step = int(epoch), int(step) + 1


def _optimizer(given: Any) -> Optimizer:
    optimizer = given() if callable(given) else given
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a Trainer needs an optimizer or a function that gives one, not {given!r}")
    return optimizer
