"""The first home of the schedules, where they could take the script's own `global_step`."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.layers import learning_rate_scheduler as schedules

__all__ = [
    "exponential_decay",
    "inverse_time_decay",
    "natural_exp_decay",
    "piecewise_decay",
    "polynomial_decay",
]


def _with_own_step(schedule: Callable[..., Variable], position: int) -> Callable[..., Variable]:
    @wraps(schedule)
    def call(*args: Any, global_step: Variable | None = None, **kwargs: Any) -> Variable:
        if len(args) > position and isinstance(args[position], Variable):
            global_step, args = args[position], args[:position] + args[position + 1 :]
        token = schedules.own_step.set(global_step)
        try:
            return schedule(*args, **kwargs)
        finally:
            schedules.own_step.reset(token)

    return call


exponential_decay = _with_own_step(schedules.exponential_decay, 1)
inverse_time_decay = _with_own_step(schedules.inverse_time_decay, 1)
natural_exp_decay = _with_own_step(schedules.natural_exp_decay, 1)
piecewise_decay = _with_own_step(schedules.piecewise_decay, 0)
polynomial_decay = _with_own_step(schedules.polynomial_decay, 1)
