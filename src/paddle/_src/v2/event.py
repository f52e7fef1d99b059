"""What a trainer tells its event handler. Passes and batches count from 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Metrics = Callable[[], dict[str, float]]


class WithMetric:
    """An event that has `metrics`."""

    evaluator: Metrics

    @property
    def metrics(self) -> dict[str, float]:
        """The results of the network's evaluators, by name."""
        return self.evaluator()


@dataclass
class BeginPass:
    """A pass over the reader starts."""

    pass_id: int


@dataclass
class BeginIteration:
    """A batch is about to run."""

    pass_id: int
    batch_id: int


@dataclass
class EndForwardBackward:
    """The batch's gradients are known, and not yet applied."""

    pass_id: int
    batch_id: int
    gm: Any


@dataclass
class EndIteration(WithMetric):
    """The parameters are updated. `cost` is the batch's cost per sample."""

    pass_id: int
    batch_id: int
    cost: float
    evaluator: Metrics
    gm: Any


@dataclass
class EndPass(WithMetric):
    """A pass has ended. Its `metrics` cover all of its batches."""

    pass_id: int
    evaluator: Metrics
    gm: Any


@dataclass
class TestResult(WithMetric):
    """What `SGD.test` returns. `cost` is the cost per sample."""

    evaluator: Metrics
    cost: float
