"""A running mean of fetched values."""

from typing import Any

from paddle._src.fluid.metrics.base import number, numbers

__all__ = ["WeightedAverage"]


class WeightedAverage:
    """The mean of numbers or arrays, each with a weight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.numerator: Any = None
        self.denominator: Any = None

    def add(self, value: Any, weight: Any) -> None:
        value, weight = numbers("value", value), number("weight", weight)
        if self.numerator is None:
            self.numerator = self.denominator = 0
        self.numerator = self.numerator + value * weight
        self.denominator = self.denominator + weight

    def eval(self) -> Any:
        if self.numerator is None:
            raise ValueError("WeightedAverage has no data yet: call add first")
        return self.numerator / self.denominator
