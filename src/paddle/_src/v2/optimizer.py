"""Update rules, with their schedules, decay and averaging. Gradients are sums over the batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from paddle._src.fluid.framework import as_list
from paddle._src.v2 import settings
from paddle._src.v2.updates import ParamOptions, UpdateRule
from paddle._src.v2.weights import Weight
from refluid.errors import Unsupported

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "DecayedAdaGrad",
    "L2Regularization",
    "ModelAverage",
    "Momentum",
    "Optimizer",
    "RMSProp",
]

# The factor on the rate after n samples, given learning_rate_decay_a and _b.
_DECAYS: dict[str, Callable[[int, float, float], float]] = {
    "constant": lambda n, a, b: 1.0,
    "poly": lambda n, a, b: (1 + a * n) ** -b,
    "caffe_poly": lambda n, a, b: (1 - n / a) ** b if n <= a else 0.0,
    "exp": lambda n, a, b: a ** (n / b),
    "discexp": lambda n, a, b: a ** math.floor(n / b),
}
_SCHEDULES = (*_DECAYS, "linear", "manual", "pass_manual")


@dataclass
class L2Regularization:
    """Decay for each parameter that has no `l2_rate` of its own. Adam and Adamax ignore it.

    It adds `rate` times the parameter to its step.
    """

    rate: float


@dataclass
class ModelAverage:
    """Have `save_parameter_to_tar` write means over about this share of the latest updates.

    Args:
        average_window: That share. With 0 there is no averaging.
        max_average_window: The most updates in a window, by default those of one pass. The mean
            covers the current window and the one before it.
        do_average_in_cpu: Has no effect.
    """

    average_window: float
    max_average_window: int | None = None
    do_average_in_cpu: bool = False


class Optimizer:
    """The settings that all rules take, as keywords.

    The schedule gives the rate from `lr`, `a`, `b` and the number `n` of samples so far:

        poly         lr * (1 + a * n) ** -b
        constant     lr
        caffe_poly   lr * (1 - n / a) ** b, and 0 once n is past a
        exp          lr * a ** (n / b)
        discexp      lr * a ** floor(n / b)
        linear       max(lr - a * n, b)
        manual       lr times the factor of the first bound that n is not past, or the last factor
        pass_manual  the same, for the number of the pass

    Args:
        learning_rate: lr. It applies to the gradient's sum over the batch, not to its mean.
        learning_rate_schedule: One of those names.
        learning_rate_decay_a, learning_rate_decay_b: a and b.
        learning_rate_args: Bounds and factors, as in "1000:1.0,2000:0.1".
        regularization: An `L2Regularization`.
        model_average: A `ModelAverage`.
        gradient_clipping_threshold: Each value of a gradient is clamped to plus or minus this.
        batch_size, is_async, async_lagged_grad_discard_ratio: Have no effect. They concerned only
            parameter servers.
    """

    rule = UpdateRule("momentum")
    momentum: float | None = None

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        learning_rate_decay_a: float = 0.0,
        learning_rate_decay_b: float = 0.0,
        learning_rate_schedule: str = "poly",
        learning_rate_args: str = "",
        regularization: L2Regularization | Sequence[L2Regularization] | None = None,
        model_average: ModelAverage | None = None,
        gradient_clipping_threshold: float | None = None,
        batch_size: int | None = None,
        is_async: bool = False,
        async_lagged_grad_discard_ratio: float = 1.5,
    ) -> None:
        if learning_rate_schedule not in _SCHEDULES:
            known = ", ".join(_SCHEDULES)
            raise ValueError(f"the schedule {learning_rate_schedule!r} is not one of {known}")
        if learning_rate_schedule in ("exp", "discexp") and not learning_rate_decay_b:
            raise ValueError(f"the schedule {learning_rate_schedule!r} needs learning_rate_decay_b")
        decays = as_list(regularization)
        if not all(isinstance(each, L2Regularization) for each in decays):
            raise TypeError("regularization takes an L2Regularization, or a list of them")
        self.learning_rate = learning_rate
        # Each set the same default in the original, so the last one counts.
        self.regularization = decays[-1] if decays else None
        self.model_average = model_average
        self.gradient_clipping_threshold = gradient_clipping_threshold
        self._schedule = learning_rate_schedule
        self._decay = learning_rate_decay_a, learning_rate_decay_b
        self._stages = _stages(learning_rate_args) if "manual" in self._schedule else []

    def rate(self, samples: int, pass_id: int) -> float:
        """The rate for the batch that brings the count of samples to `samples`."""
        if self.rule.method in ("adagrad", "adamax"):
            return self.learning_rate
        if self._schedule == "linear":
            return max(self.learning_rate - self._decay[0] * samples, self._decay[1])
        if self._stages:
            progress = pass_id if self._schedule == "pass_manual" else samples
            reached = (factor for bound, factor in self._stages if progress <= bound)
            return self.learning_rate * next(reached, self._stages[-1][1])
        return self.learning_rate * _DECAYS[self._schedule](samples, *self._decay)

    def tuning(self, weight: Weight) -> ParamOptions:
        """A parameter's own settings, with the optimizer's where they are zero."""
        attr, method = weight.attr, self.rule.method
        tuning = ParamOptions(
            rate=1.0 if attr.learning_rate is None else attr.learning_rate,
            momentum=attr.momentum or self.momentum or 0.0,
            l1=attr.l1_rate or 0.0,
            l2=attr.l2_rate or (self.regularization.rate if self.regularization else 0.0),
            threshold=attr.gradient_clipping_threshold or self.gradient_clipping_threshold or 0.0,
            sparsity=attr.sparsity,
            # The original updated every row on a GPU.
            by_rows=attr.sparse_update and settings.place.device.type == "cpu",
        )
        if tuning.by_rows and method in ("adam", "adamax", "adadelta"):
            raise Unsupported(f"{weight.name!r} has sparse_update, which {method} does not take")
        if tuning.l1 and tuning.momentum:
            raise Unsupported(f"{weight.name!r} has an l1_rate, which does not go with momentum")
        return tuning


def _stages(text: str) -> list[tuple[int, float]]:
    try:
        pairs = (stage.split(":") for stage in text.split(","))
        return [(int(bound), float(factor)) for bound, factor in pairs]
    except ValueError:
        raise ValueError(f"learning_rate_args is like '100:1.0,200:0.5', not {text!r}") from None


class Momentum(Optimizer):
    """Gradient descent with a velocity that includes the rate.

    The rows of a `sparse_update` parameter rest while they do not occur. With `sparse`, a row that
    occurs again first makes up the steps that its momentum would have taken.

        velocity = momentum * velocity - rate * grad
        param += velocity

    Without a `momentum` it is plain gradient descent. `Optimizer` lists the other settings.
    """

    def __init__(self, momentum: float | None = None, sparse: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum
        self.rule = UpdateRule("momentum", catches_up_momentum=sparse)


class Adam(Optimizer):
    """Steps by the mean gradient over the root of its mean square.

    `beta1` and `beta2` are the decays of those two means, and `epsilon` is added to the root.
    `Optimizer` lists the other settings.
    """

    def __init__(
        self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rule = UpdateRule("adam", beta1=beta1, rho=beta2, epsilon=epsilon)


class Adamax(Optimizer):
    """Adam with a decaying maximum in place of the mean square. It follows no schedule.

        mean = beta1 * mean + (1 - beta1) * grad
        peak = max(beta2 * peak, abs(grad))
        param -= rate / (1 - beta1 ** step) * mean / peak

    `Optimizer` lists the other settings.
    """

    def __init__(self, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = UpdateRule("adamax", beta1=beta1, rho=beta2)


class AdaGrad(Optimizer):
    """Divides by the root of the summed squares of the gradient. It follows no schedule.

        square += grad ** 2
        param -= rate * grad / sqrt(square + 1e-6)

    `Optimizer` lists the other settings.
    """

    rule = UpdateRule("adagrad")


class DecayedAdaGrad(Optimizer):
    """Divides by the root of a moving mean of the gradient's squares.

        square = rho * square + (1 - rho) * grad ** 2  # at first, grad ** 2
        param -= rate * grad / sqrt(square + epsilon)

    `Optimizer` lists the other settings.
    """

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = UpdateRule("decayed_adagrad", rho=rho, epsilon=epsilon)


class AdaDelta(Optimizer):
    """Scales by the size of recent steps over that of recent gradients, and by the rate.

        square = rho * square + (1 - rho) * grad ** 2
        step = grad * sqrt((step_square + epsilon) / (square + epsilon))
        step_square = rho * step_square + (1 - rho) * step ** 2
        param -= rate * step

    `Optimizer` lists the other settings.
    """

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = UpdateRule("adadelta", rho=rho, epsilon=epsilon)


class RMSProp(Optimizer):
    """Divides by the gradient's recent deviation.

        square = rho * square + (1 - rho) * grad ** 2  # at first, grad ** 2
        mean = rho * mean + (1 - rho) * grad
        param -= rate * grad / sqrt(square - mean ** 2 + epsilon)

    `Optimizer` lists the other settings.
    """

    def __init__(self, rho: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = UpdateRule("rmsprop", rho=rho, epsilon=epsilon)
