"""The learning rates of dygraph mode: objects that an optimizer calls at each step."""

import math
import warnings
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from paddle._src.fluid.framework import VarBase, Variable
from refluid.ir import VarType

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LambdaDecay",
    "LinearLrWarmup",
    "MultiStepDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceLROnPlateau",
    "StepDecay",
]


class LearningRateDecay:
    """A rate that depends on `step_num`. A subclass defines `step`.

    Each call gives the rate as a variable, and then advances `step_num`.

    Args:
        begin: The first `step_num`.
        step: What a call adds to it.
        dtype: The type of the rate's variable.
    """

    def __init__(self, begin: int = 0, step: int = 1, dtype: Any = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> Any:
        rate = self._as_variable(self.step())
        self.step_num += self.step_size
        return rate

    def step(self) -> Any:
        """The rate at `step_num`, as a number or a variable."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def create_lr_var(self, lr: Any) -> VarBase:
        """A variable of shape [1] that holds this number."""
        return VarBase.from_array(np.array([float(lr)], VarType.of(self.dtype).numpy))

    def _as_variable(self, rate: Any) -> Any:
        return rate if isinstance(rate, Variable) else self.create_lr_var(rate)

    def _upcoming(self) -> Any:
        """The rate that the next call gives."""
        return self.step()

    def _state_keys(self) -> None:
        self.keys = ["step_num"]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands, as plain numbers."""
        self._state_keys()
        state = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {k: v.numpy().item() if isinstance(v, VarBase) else v for k, v in state.items()}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` stood."""
        self._state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state has no {missing[0]!r}, for {type(self).__name__}")
        if unused := [key for key in state_dict if key not in self.keys]:
            warnings.warn(f"{type(self).__name__} has no use for {unused}", stacklevel=2)
        vars(self).update({key: state_dict[key] for key in self.keys})


class PiecewiseDecay(LearningRateDecay):
    """The value for the first boundary that `step_num` has not reached, or else the last value.

    Args:
        boundaries: Step numbers, in rising order.
        values: The rates, of which there is one more.

    >>> with fluid.dygraph.guard():
    ...     rate = fluid.dygraph.PiecewiseDecay([1, 3], [1.0, 0.5, 0.25], begin=0)
    ...     [float(rate()) for _ in range(4)]
    [1.0, 0.5, 0.5, 0.25]
    """

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.boundaries, self.values = boundaries, values

    def step(self) -> Any:
        for index, boundary in enumerate(self.boundaries):
            if self.step_num < boundary:
                return self.values[index]
        return self.create_lr_var(self.values[-1])


class _PeriodicDecay(LearningRateDecay):
    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps = learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def _periods(self) -> float:
        periods = self.step_num / self.decay_steps
        return math.floor(periods) if self.staircase else periods


class NaturalExpDecay(_PeriodicDecay):
    """`learning_rate * exp(-decay_rate * step_num / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def step(self) -> Any:
        return self._as_variable(self.learning_rate * math.exp(-self.decay_rate * self._periods()))


class ExponentialDecay(_PeriodicDecay):
    """`learning_rate * decay_rate ** (step_num / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def step(self) -> Any:
        return self._as_variable(self.learning_rate * self.decay_rate ** self._periods())


class InverseTimeDecay(_PeriodicDecay):
    """`learning_rate / (1 + decay_rate * step_num / decay_steps)`.

    With `staircase`, the quotient is rounded down.
    """

    def step(self) -> Any:
        return self._as_variable(self.learning_rate / (1 + self.decay_rate * self._periods()))


class PolynomialDecay(LearningRateDecay):
    """`(learning_rate - end) * (1 - step_num / decay_steps) ** power + end`, and then `end`.

    With `cycle`, it falls to `end_learning_rate` again at each multiple of `decay_steps`.
    """

    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.end_learning_rate = learning_rate, end_learning_rate
        self.decay_steps, self.power, self.cycle = decay_steps, power, cycle

    def step(self) -> Any:
        periods, end = self.step_num / self.decay_steps, self.end_learning_rate
        done = periods / max(math.ceil(periods), 1) if self.cycle else min(periods, 1)
        return self._as_variable((self.learning_rate - end) * (1 - done) ** self.power + end)


class CosineDecay(LearningRateDecay):
    """`learning_rate * (cos(pi * epoch / epochs) + 1) / 2`, with `step_each_epoch` to an epoch."""

    def __init__(
        self,
        learning_rate: Any,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.epochs = learning_rate, epochs
        self.step_each_epoch = step_each_epoch

    def step(self) -> Any:
        angle = math.floor(self.step_num / self.step_each_epoch) * math.pi / self.epochs
        return self._as_variable(self.learning_rate * 0.5 * (math.cos(angle) + 1))


class NoamDecay(LearningRateDecay):
    """`learning_rate / sqrt(d_model) * min(step_num ** -0.5, step_num * warmup_steps ** -1.5)`."""

    def __init__(
        self,
        d_model: float,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
        learning_rate: Any = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.d_model, self.warmup_steps = learning_rate, d_model, warmup_steps

    def step(self) -> Any:
        shape = min(self.step_num**-0.5, self.warmup_steps**-1.5 * self.step_num)
        return self._as_variable(self.learning_rate * self.d_model**-0.5 * shape)


class LinearLrWarmup(LearningRateDecay):
    """`(end_lr - start_lr) * step_num / warmup_steps` at first, and then `learning_rate`.

    As in Fluid, it rises from 0, not from `start_lr`. A schedule given as `learning_rate` advances
    during the warm-up too.
    """

    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        if not isinstance(learning_rate, Real | LearningRateDecay):
            raise TypeError(f"learning_rate must be a number or a schedule, not {learning_rate!r}")
        if end_lr <= start_lr:
            raise AssertionError(f"end_lr={end_lr} must be above start_lr={start_lr}")
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.lr_ratio_before_warmup = (float(end_lr) - float(start_lr)) / warmup_steps

    def step(self) -> Any:
        later = self.learning_rate
        return self._warmed(later() if isinstance(later, LearningRateDecay) else later)

    def _upcoming(self) -> Any:
        later = self.learning_rate
        return self._warmed(later._upcoming() if isinstance(later, LearningRateDecay) else later)

    def _warmed(self, later: Any) -> Any:
        warming = self.step_num < self.warmup_steps
        return self.lr_ratio_before_warmup * self.step_num if warming else later


class _HeldRate(LearningRateDecay):
    """A rate that the script moves, and that a call only reads."""

    learning_rate: Any

    def __call__(self) -> Any:
        self.learning_rate = self._as_variable(self.learning_rate)
        return self.learning_rate

    def _upcoming(self) -> Any:
        return self()


class ReduceLROnPlateau(_HeldRate):
    """Multiplies the rate by `decay_rate` when the loss given to `step` has stopped improving.

    Args:
        learning_rate: The first rate.
        mode: Whether a better loss is lower ("min") or higher ("max").
        patience: How many calls without improvement it lets pass.
        verbose: Print each reduction.
        threshold: The least improvement: a share of the best loss if `threshold_mode` is "rel",
            or an amount if it is "abs".
        cooldown: How many calls it skips after a reduction.
        min_lr: The lowest rate.
        eps: The smallest reduction that is made.
    """

    def __init__(
        self,
        learning_rate: float | Variable,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        if self.mode not in ("min", "max"):
            raise ValueError(f"mode is 'min' or 'max', not {mode!r}")
        if self.threshold_mode not in ("rel", "abs"):
            raise ValueError(f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        if not isinstance(learning_rate, Real | Variable):
            raise TypeError(f"learning_rate must be a number or a Variable, not {learning_rate!r}")
        self.learning_rate, self.decay_rate = learning_rate, _below_one(decay_rate)
        self.patience, self.verbose, self.threshold = patience, verbose, threshold
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self.cooldown_counter = self.num_bad_epochs = self.epoch_num = 0
        self.best_loss: float | None = None

    def _state_keys(self) -> None:
        self.keys = [
            "cooldown_counter",
            "best_loss",
            "num_bad_epochs",
            "epoch_num",
            "learning_rate",
        ]

    def step(self, loss: VarBase) -> None:  # type: ignore[override]
        """Take note of a loss of shape [1], usually once an epoch."""
        if not isinstance(loss, VarBase):
            raise TypeError(f"the loss must be a Variable, not {type(loss).__name__}")
        if loss.shape != [1]:
            raise AssertionError(f"the loss must have shape [1], not {loss.shape}")
        self.epoch_num += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best_loss is None or self._is_better(float(loss), self.best_loss):
            self.best_loss, self.num_bad_epochs = float(loss), 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            old = float(self.learning_rate)
            new = self.create_lr_var(max(old * self.decay_rate, self.min_lr))
            if old - float(new) > self.eps:
                self.learning_rate = new
                if self.verbose:
                    print(f"Epoch {self.epoch_num}: the rate goes from {old:g} to {float(new):g}.")

    def _is_better(self, current: float, best: float) -> bool:
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return current < best - margin if self.mode == "min" else current > best + margin


class _LearningRateEpochDecay(_HeldRate):
    """A rate that moves when the script calls `epoch`. A subclass defines `get_lr`."""

    base_lr: float
    epoch_num: int

    def __init__(self, learning_rate: float, dtype: Any = None) -> None:
        if not isinstance(learning_rate, Real):
            raise TypeError(f"learning_rate must be a number, not {learning_rate!r}")
        if learning_rate < 0:
            raise ValueError(f"learning_rate must not be negative, but is {learning_rate}")
        self.base_lr, self.dtype, self.epoch_num = float(learning_rate), dtype or "float32", -1
        self.learning_rate = self.create_lr_var(learning_rate)
        self.epoch()

    def _state_keys(self) -> None:
        self.keys = ["epoch_num", "learning_rate"]

    def epoch(self, epoch: int | None = None) -> None:
        """Go to this epoch, by default the next."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()

    def get_lr(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")


class StepDecay(_LearningRateEpochDecay):
    """`learning_rate * decay_rate ** (epoch // step_size)`. Call `epoch()` after each epoch."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        if not isinstance(step_size, int):
            raise TypeError(f"step_size must be an int, not {step_size!r}")
        self.step_size, self.decay_rate = step_size, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        decays = self.epoch_num // self.step_size
        return self.create_lr_var(self.base_lr * self.decay_rate**decays)


class MultiStepDecay(_LearningRateEpochDecay):
    """`learning_rate`, times `decay_rate` for each of the `milestones` that `epoch()` reached."""

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        if not isinstance(milestones, list | tuple):
            raise TypeError(f"milestones must be a list or a tuple, not {milestones!r}")
        if any(first >= second for first, second in pairwise(milestones)):
            raise ValueError(f"milestones must rise, but are {milestones}")
        self.milestones, self.decay_rate = milestones, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        decays = bisect_right(self.milestones, self.epoch_num)
        return self.create_lr_var(self.base_lr * self.decay_rate**decays)


class LambdaDecay(_LearningRateEpochDecay):
    """`learning_rate * lr_lambda(epoch)`. Call `epoch()` after each epoch."""

    lr_lambda: Callable[[int], float]

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"lr_lambda must be a function of the epoch, not {lr_lambda!r}")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate)

    def get_lr(self) -> Any:
        return self.base_lr * self.lr_lambda(self.epoch_num)


def _below_one(decay_rate: float) -> float:
    if decay_rate >= 1:
        raise ValueError(f"decay_rate must be below 1, not {decay_rate}")
    return decay_rate
