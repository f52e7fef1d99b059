"""Optimizers that step against the gradient, or against a velocity."""

from typing import Any, ClassVar

from paddle._src.fluid.framework import Parameter
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class SGDOptimizer(Optimizer):
    """Plain gradient descent."""

    type = "sgd"
    __init__ = accepts_2018_optimizer("learning_rate")(Optimizer.__init__)


class MomentumOptimizer(Optimizer):
    """Gradient descent with momentum, Nesterov's if asked."""

    type = "momentum"
    _velocity_acc_str = "velocity"
    _state: ClassVar = {"Velocity": _velocity_acc_str}

    @accepts_2018_optimizer("learning_rate momentum use_nesterov")
    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Variables = None,
        use_nesterov: bool = False,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._use_nesterov = momentum, use_nesterov

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"mu": self._momentum, "use_nesterov": bool(self._use_nesterov)}


class LarsMomentumOptimizer(Optimizer):
    """Momentum with a rate for each layer, for very large batches."""

    type = "lars_momentum"
    _state: ClassVar = {"Velocity": "velocity"}

    @accepts_2018_optimizer("learning_rate momentum lars_coeff lars_weight_decay")
    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum = momentum
        self._lars_coeff = lars_coeff
        self._lars_weight_decay = lars_weight_decay

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {
            "mu": self._momentum,
            "lars_coeff": self._lars_coeff,
            "lars_weight_decay": self._lars_weight_decay,
        }


class DpsgdOptimizer(Optimizer):
    """Gradient descent on clipped, noisy gradients.

    Args:
        clip: Each parameter's gradient is cut to this L2 norm.
        batch_size, sigma: The noise has the standard deviation `sigma / batch_size`. It is one
            number for all of a parameter's values, so it gives no differential privacy.
    """

    type = "dpsgd"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-08,
        parameter_list: Variables = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list)
        self._clip, self._batch_size, self._sigma = clip, batch_size, sigma
        self._seed: int | None = None

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        noise = {"batch_size": self._batch_size, "sigma": self._sigma, "seed": self._seed or 0}
        return {"clip": self._clip, **noise}
