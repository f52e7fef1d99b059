"""Adam and its relatives, which keep a moving mean of the gradient and of its size."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from paddle._src.fluid.framework import Block, Parameter, Variable
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class AdamOptimizer(Optimizer):
    """Adam. With `lazy_mode`, a sparse gradient updates only the rows that it has."""

    type = "adam"
    _state: ClassVar = {
        "Moment1": "moment1",
        "Moment2": "moment2",
        "Beta1Pow": "beta1_pow_acc",
        "Beta2Pow": "beta2_pow_acc",
    }
    # Subclasses in real projects find the accumulators by these.
    _moment1_acc_str, _moment2_acc_str, _beta1_pow_acc_str, _beta2_pow_acc_str = _state.values()

    @accepts_2018_optimizer("learning_rate beta1 beta2 epsilon", "name lazy_mode")
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Variable = 0.9,
        beta2: float | Variable = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1 = beta1
        self._beta2 = beta2
        self._epsilon = epsilon
        self._lazy_mode = lazy_mode

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {
            "Beta1Tensor" if isinstance(self._beta1, Variable) else "beta1": self._beta1,
            "Beta2Tensor" if isinstance(self._beta2, Variable) else "beta2": self._beta2,
            "epsilon": self._epsilon,
            "lazy_mode": self._lazy_mode,
        }

    def _initial_state(self) -> dict[str, dict[str, Any]]:
        return {"Beta1Pow": _power(self._beta1, 0.9), "Beta2Pow": _power(self._beta2, 0.999)}


class AdamaxOptimizer(Optimizer):
    """Adam with a decaying maximum in place of the mean square."""

    type = "adamax"
    _state: ClassVar = {"Moment": "moment", "InfNorm": "inf_norm", "Beta1Pow": "beta1_pow_acc"}

    @accepts_2018_optimizer("learning_rate beta1 beta2 epsilon")
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        return {"beta1": self._beta1, "beta2": self._beta2, "epsilon": self._epsilon}

    def _initial_state(self) -> dict[str, dict[str, Any]]:
        return {"Beta1Pow": _power(self._beta1, 0.9)}

    def _finish_update(self, block: Block, parameters_and_grads: Sequence[Any]) -> None:
        for param, grad in parameters_and_grads:
            if grad is not None and param.trainable:
                power = self._get_accumulator(self._state["Beta1Pow"], param)
                emit_in(block, "scale", "", X=power, Out=power, scale=self._beta1)


class LambOptimizer(AdamOptimizer):
    """Adam with weight decay and a rate for each layer, for very large batches."""

    type = "lamb"

    @accepts_2018_optimizer(
        "learning_rate lamb_weight_decay beta1 beta2 epsilon", "exclude_from_weight_decay_fn name"
    )
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Parameter], bool] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip, name
        )
        self._weight_decay = lamb_weight_decay
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        excludes = self._exclude_from_weight_decay_fn
        return {
            "beta1": self._beta1,
            "beta2": self._beta2,
            "epsilon": self._epsilon,
            "weight_decay": 0.0 if excludes and excludes(param) else self._weight_decay,
        }


def _power(beta: float | Variable, usual: float) -> dict[str, Any]:
    """The accumulator of a beta's powers. A variable has no value yet when it is filled."""
    return {"shape": [1], "fill_value": usual if isinstance(beta, Variable) else beta}
