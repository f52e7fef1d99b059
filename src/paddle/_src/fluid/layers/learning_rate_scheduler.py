"""Learning rates that change with the step. Give one to an optimizer as its `learning_rate`.

A program's schedules share one counter, which is saved with its other persistable variables.
In dygraph mode each function gives an object that keeps its own count.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from paddle._src.fluid.framework import Variable, default_main_program, in_dygraph_mode
from paddle._src.fluid.framework.emit import emit, inserting_in
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers import decays
from paddle._src.fluid.layers.control_flow import Switch
from paddle._src.fluid.layers.tensor.creation import assign, cast, create_global_var, fill_constant

__all__ = [
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

Rate = float | Variable
# A variable that stands in for the shared counter.
own_step: ContextVar[Variable | None] = ContextVar("own_step", default=None)


def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Variable:
    """An int64 that starts at `begin - 1`, and grows by `step` as each run begins.

    Args:
        counter_name: Its name, "@STEP_COUNTER@" by default. A second call for a name gives the same
            counter, unchanged.
    """
    layer = LayerHelper("global_step_counter")
    counter, is_new = layer.create_or_get_global_variable(
        counter_name or "@STEP_COUNTER@",
        dtype="int64",
        shape=[1],
        persistable=True,
        stop_gradient=True,
        belong_to_optimizer=True,
    )
    if is_new:
        layer.set_variable_initializer(counter, Constant(begin - 1, force_cpu=True))
        with inserting_in(counter.block, at_front=True):
            layer.emit("increment", X=counter, Out=counter, step=float(step))
    return counter


def _decay_step_counter(begin: int = 0) -> Variable:
    """The schedules' step as a float. The first to ask decides where it begins."""
    return cast(
        own_step.get() or autoincreased_step_counter("@LR_DECAY_COUNTER@", begin), "float32"
    )


@contextmanager
def _schedule(begin: int = 0) -> Iterator[Variable]:
    with default_main_program()._lr_schedule_guard():
        yield _decay_step_counter(begin)


def _periods(step: Variable, length: float, whole: bool) -> Variable:
    return emit("floor", X=step / length) if whole else step / length


def exponential_decay(
    learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """A learning rate of `learning_rate * decay_rate ** (step / decay_steps)`.

    Args:
        learning_rate: The rate at step 0.
        decay_steps: The number of steps in a period.
        decay_rate: The factor for each period.
        staircase: Floor the quotient, so that the rate falls only at the end of a period.

    >>> rate = layers.exponential_decay(1.0, 2, 0.5, staircase=True)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [exe.run(fetch_list=[rate])[0].item() for _ in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    if in_dygraph_mode():
        return decays.ExponentialDecay(learning_rate, decay_steps, decay_rate, staircase)
    with _schedule() as step:
        return learning_rate * decay_rate ** _periods(step, decay_steps, staircase)


def natural_exp_decay(
    learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """`learning_rate * exp(-decay_rate * step / decay_steps)`.

    With `staircase`, `step / decay_steps` is rounded down.
    """
    if in_dygraph_mode():
        return decays.NaturalExpDecay(learning_rate, decay_steps, decay_rate, staircase)
    with _schedule() as step:
        return learning_rate * emit("exp", X=-decay_rate * _periods(step, decay_steps, staircase))


def inverse_time_decay(
    learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    """`learning_rate / (1 + decay_rate * step / decay_steps)`.

    With `staircase`, `step / decay_steps` is rounded down.
    """
    if in_dygraph_mode():
        return decays.InverseTimeDecay(learning_rate, decay_steps, decay_rate, staircase)
    with _schedule() as step:
        return learning_rate / (1 + decay_rate * _periods(step, decay_steps, staircase))


def polynomial_decay(
    learning_rate: Rate,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Any:
    """A learning rate that falls to `end_learning_rate` along a polynomial.

        done = min(step / decay_steps, 1)
        (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate

    Args:
        learning_rate: The rate at step 0.
        decay_steps: The step at which the end is reached.
        end_learning_rate: The last rate.
        power: 1 gives a straight line.
        cycle: Once past `decay_steps`, use its next multiple in its place, so that the rate rises
            and falls again.

    >>> rate = layers.polynomial_decay(1.0, 2, end_learning_rate=0.5)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [exe.run(fetch_list=[rate])[0].item() for _ in range(4)]
    [1.0, 0.75, 0.5, 0.5]
    """
    if in_dygraph_mode():
        return decays.PolynomialDecay(learning_rate, decay_steps, end_learning_rate, power, cycle)
    with _schedule() as step:
        if cycle:
            cycles = emit("elementwise_max", X=emit("ceil", X=step / decay_steps), Y=_number(1))
            done = step / (decay_steps * cycles)
        else:
            last = _number(decay_steps)
            done = emit("elementwise_min", X=step, Y=last) / last
        return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Any:
    """A learning rate that is `values[i]` while `boundaries[i - 1] <= step < boundaries[i]`.

    Args:
        boundaries: Increasing step numbers. Steps count from 0.
        values: The rates, one more than there are boundaries.

    Returns:
        A variable of shape [1] to give an optimizer, or a `PiecewiseDecay` in dygraph mode.

    >>> rate = layers.piecewise_decay([2], [1.0, 0.5])
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [exe.run(fetch_list=[rate])[0].item() for _ in range(3)]
    [1.0, 1.0, 0.5]
    """
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}"
        )
    if in_dygraph_mode():
        return decays.PiecewiseDecay(boundaries, values, 0)
    with _schedule() as step:
        rate = create_global_var([1], 0.0, "float32", persistable=True, name="learning_rate")
        with Switch() as switch:
            for boundary, value in zip([*boundaries, sys.maxsize], values):
                with switch.case(step < _number(boundary)):
                    assign(_number(value), rate)
        return rate


def noam_decay(d_model: float, warmup_steps: int, learning_rate: Rate = 1.0) -> Any:
    """The Transformer's learning rate, which rises in a line and then falls as one over the root.

        learning_rate * d_model ** -0.5 * min(step ** -0.5, step * warmup_steps ** -1.5)

    Args:
        d_model: The model's width.
        warmup_steps: The step of the peak. Steps count from 1.
        learning_rate: A factor.

    >>> rate = layers.noam_decay(4, warmup_steps=4)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[rate])[0].item(), 4) for _ in range(5)]
    [0.0625, 0.125, 0.1875, 0.25, 0.2236]
    """
    if in_dygraph_mode():
        return decays.NoamDecay(d_model, warmup_steps, learning_rate=learning_rate)
    with _schedule(begin=1) as step:
        shape = emit("elementwise_min", X=step**-0.5, Y=warmup_steps**-1.5 * step)
        return learning_rate * d_model**-0.5 * shape


def cosine_decay(learning_rate: Rate, step_each_epoch: int, epochs: int) -> Any:
    """A learning rate that falls along half a cosine, an epoch at a time.

        learning_rate * (cos(pi * (step // step_each_epoch) / epochs) + 1) / 2

    Args:
        learning_rate: The rate of the first epoch.
        step_each_epoch: The number of steps in an epoch.
        epochs: The epoch at which the rate is zero.

    >>> rate = layers.cosine_decay(1.0, step_each_epoch=1, epochs=3)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[rate])[0].item(), 3) for _ in range(4)]
    [1.0, 0.75, 0.25, 0.0]
    """
    if not isinstance(learning_rate, int | float | Variable):
        raise TypeError(f"learning_rate must be a float or a Variable, not {learning_rate!r}")
    if in_dygraph_mode():
        return decays.CosineDecay(learning_rate, step_each_epoch, epochs)
    with _schedule() as step:
        angle = _periods(step, step_each_epoch, whole=True) * math.pi / epochs
        return learning_rate * 0.5 * (emit("cos", X=angle) + 1)


def linear_lr_warmup(learning_rate: Rate, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    """Go in a line from `start_lr` towards `end_lr` for `warmup_steps`, then be `learning_rate`.

    Args:
        learning_rate: The rate afterward: a number, or another schedule, whose steps count from the
            very start.
        warmup_steps: The number of steps on the line.
        start_lr: The rate at step 0.
        end_lr: Where the line would be at step `warmup_steps`.

    >>> rate = layers.linear_lr_warmup(0.25, 2, start_lr=0.0, end_lr=1.0)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [exe.run(fetch_list=[rate])[0].item() for _ in range(3)]
    [0.0, 0.5, 0.25]
    """
    if in_dygraph_mode():
        return decays.LinearLrWarmup(learning_rate, warmup_steps, start_lr, end_lr)
    with _schedule() as step:
        later = learning_rate if isinstance(learning_rate, Variable) else _number(learning_rate)
        rate = create_global_var([1], 0, later.dtype, persistable=True, name="learning_rate_warmup")
        with Switch() as switch:
            with switch.case(step < warmup_steps):
                done = cast(step, later.dtype) / _number(warmup_steps)
                assign(start_lr + (end_lr - start_lr) * done, rate)
            with switch.default():
                assign(later, rate)
        return rate


def _number(value: float) -> Variable:
    return fill_constant([1], "float32", value)
