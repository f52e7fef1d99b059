"""Optimizers that step against the gradient, or against a velocity."""

from typing import Any, ClassVar

from paddle._src.fluid.framework import Parameter
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class SGDOptimizer(Optimizer):
    """Plain gradient descent: `param -= learning_rate * grad`.

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.SGD(0.1).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.2, -0.4]
    """

    type = "sgd"
    __init__ = accepts_2018_optimizer("learning_rate")(Optimizer.__init__)


class MomentumOptimizer(Optimizer):
    """Gradient descent with momentum.

        velocity = momentum * velocity + grad
        param -= learning_rate * velocity

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        momentum: The share of the velocity that a step keeps.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        use_nesterov: Step by `grad + momentum * velocity` instead.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.Momentum(0.1, 0.5).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.2, -0.5]
    """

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
    """Momentum with a rate for each layer, for very large batches.

        trust = lars_coeff * norm(param) / (norm(grad) + lars_weight_decay * norm(param))
        velocity = momentum * velocity + learning_rate * trust * (grad + lars_weight_decay * param)
        param -= velocity

    The trust is 1 where either norm is zero.

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        momentum: The share of the velocity that a step keeps.
        lars_coeff: The factor of the trust.
        lars_weight_decay: The factor of the weight decay.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.
    """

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
