"""What a trainer tells its event handler. Passes and batches count from 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Metrics = Callable[[], dict[str, float]]


class WithMetric:
    evaluator: Metrics

    @property
    def metrics(self) -> dict[str, float]:
        """The results of the network's evaluators, by name."""
        return self.evaluator()


@dataclass
class BeginPass:
    pass_id: int


@dataclass
class BeginIteration:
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
    pass_id: int
    evaluator: Metrics
    gm: Any


@dataclass
class TestResult(WithMetric):
    """`cost` is the cost per sample."""

    evaluator: Metrics
    cost: float
