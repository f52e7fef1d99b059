"""Optimizers that give each weight its own rate, from the gradients that it has had."""

from typing import Any, ClassVar

from paddle._src.fluid.framework import Parameter
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class AdagradOptimizer(Optimizer):
    """Slows each weight by the root of the sum of its squared gradients."""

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
    """Adagrad that forgets old gradients."""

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
    """Sizes each step like the recent ones. As in Fluid, `learning_rate` plays no part."""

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
    """Divides each gradient by its recent root mean square, or its deviation if `centered`."""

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
    """Follow the regularised leader, whose `l1` makes weights exactly zero."""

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
