"""Optimizers that give each weight its own rate, from the gradients that it has had."""

from typing import Any, ClassVar

from paddle._src.fluid.framework import Parameter
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class AdagradOptimizer(Optimizer):
    """Slows each weight by the root of the sum of its squared gradients.

        moment += grad ** 2
        param -= learning_rate * grad / (sqrt(moment) + epsilon)

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        epsilon: Keeps the divisor above zero.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.
        initial_accumulator_value: What the moment starts at.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.Adagrad(0.1).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.1, -0.171]
    """

    type = "adagrad"
    _state: ClassVar = {"Moment": "moment"}

    @accepts_2018_optimizer("learning_rate epsilon", "name initial_accumulator_value")
    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon = epsilon
        self.initial_accumulator_value = initial_accumulator_value

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"epsilon": self._epsilon}

    def _initial_state(self) -> dict[str, dict[str, Any]]:
        return {"Moment": {"fill_value": self.initial_accumulator_value}}


class DecayedAdagradOptimizer(Optimizer):
    """Adagrad that forgets old gradients.

        moment = decay * moment + (1 - decay) * grad ** 2
        param -= learning_rate * grad / (sqrt(moment) + epsilon)

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        decay: The share of the moment that a step keeps.
        epsilon: Keeps the divisor above zero.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.DecayedAdagrad(0.1, decay=0.75).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.2, -0.351]
    """

    type = "decayed_adagrad"
    _state: ClassVar = {"Moment": "moment"}

    @accepts_2018_optimizer("learning_rate decay epsilon")
    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._decay, self._epsilon = decay, epsilon

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"decay": self._decay, "epsilon": self._epsilon}


class AdadeltaOptimizer(Optimizer):
    """Sizes each step like the recent ones.

        g = rho * g + (1 - rho) * grad ** 2
        u = rho * u + (1 - rho) * grad ** 2 * (u + epsilon) / (g + epsilon)
        param -= grad * sqrt((u + epsilon) / (g + epsilon))

    The last line uses the new u, as Fluid does, where the paper uses the old one.

    Args:
        learning_rate: Plays no part, as in Fluid.
        epsilon: Sets the size of the first steps.
        rho: The decay of both means.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.
    """

    type = "adadelta"
    _state: ClassVar = {
        "AvgSquaredGrad": "_avg_squared_grad",
        "AvgSquaredUpdate": "_avg_squared_update",
    }

    @accepts_2018_optimizer("learning_rate epsilon rho")
    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self._rho = epsilon, rho

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"epsilon": self._epsilon, "rho": self._rho, "remeasure": True}


class RMSPropOptimizer(Optimizer):
    """Divides each gradient by its recent root mean square.

        square = rho * square + (1 - rho) * grad ** 2
        velocity = momentum * velocity + learning_rate * grad / sqrt(square + epsilon)
        param -= velocity

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        rho: The decay of the moving means.
        epsilon: Added under the root.
        momentum: The share of the velocity that a step keeps.
        centered: Under the root, subtract the square of the gradient's moving mean.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.RMSProp(0.1, rho=0.75).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.2, -0.351]
    """

    type = "rmsprop"
    _state: ClassVar = {"Moment": "momentum", "MeanSquare": "mean_square", "MeanGrad": "mean_grad"}

    @accepts_2018_optimizer("learning_rate rho epsilon momentum centered")
    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._rho = rho
        self._epsilon = epsilon
        self._momentum = momentum
        self._centered = centered

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {
            "epsilon": self._epsilon,
            "decay": self._rho,
            "momentum": self._momentum,
            "centered": self._centered,
        }


class FtrlOptimizer(Optimizer):
    """Follow the regularised leader, whose `l1` makes weights exactly zero.

        old, n = n, n + grad ** 2
        z += grad - (n ** -lr_power - old ** -lr_power) / learning_rate * param
        param = (l1 * sign(z) - z) / (n ** -lr_power / learning_rate + 2 * l2)

    A weight is zero while `abs(z) <= l1`. The other arguments are as in `Optimizer`.
    """

    type = "ftrl"
    _state: ClassVar = {"SquaredAccumulator": "squared", "LinearAccumulator": "linear"}

    @accepts_2018_optimizer("learning_rate l1 l2 lr_power")
    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._l1, self._l2, self._lr_power = l1, l2, lr_power

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"l1": self._l1, "l2": self._l2, "lr_power": self._lr_power}
