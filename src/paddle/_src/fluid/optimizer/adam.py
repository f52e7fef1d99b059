"""Adam and its relatives, which keep a moving mean of the gradient and of its size."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from paddle._src.fluid.framework import Block, Parameter, Variable
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.optimizer.base import Clip, Optimizer, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.spellings import accepts_2018_optimizer


class AdamOptimizer(Optimizer):
    """Adam: steps by the gradient's moving mean over its moving root mean square. At step t:

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad ** 2
        rate = learning_rate * sqrt(1 - beta2 ** t) / (1 - beta1 ** t)
        param -= rate * m / (sqrt(v) + epsilon)

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        beta1: The decay of m: a number, or a variable of shape [1].
        beta2: The decay of v, likewise.
        epsilon: Keeps the divisor above zero.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.
        lazy_mode: A sparse gradient updates only the rows that it has.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.Adam(0.1).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.1, -0.2]
    """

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
    """Adam with a decaying maximum in place of the mean square. At step t:

        m = beta1 * m + (1 - beta1) * grad
        u = max(beta2 * u + epsilon, abs(grad))
        param -= learning_rate / (1 - beta1 ** t) * m / u

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        beta1: The decay of m.
        beta2: The decay of u.
        epsilon: Keeps the divisor above zero.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.

    >>> w = layers.create_parameter([1], "float32", is_bias=True)
    >>> _ = fluid.optimizer.Adamax(0.1).minimize(layers.mean(2 * w))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> [round(exe.run(fetch_list=[w])[0].item(), 3) for _ in range(2)]
    [-0.1, -0.2]
    """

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
    """Adam with weight decay and a rate for each layer, for very large batches.

        step = m / (sqrt(v) + epsilon) + lamb_weight_decay * param
        param -= learning_rate * norm(param) / norm(step) * step

    m and v are Adam's, without bias correction. The ratio of norms is 1 where either is zero.

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        lamb_weight_decay: The factor of the weight decay.
        beta1: The decay of m.
        beta2: The decay of v.
        epsilon: Keeps the divisor above zero.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        exclude_from_weight_decay_fn: Takes a parameter, and returns True to spare it the decay.
        name: A prefix for the names of the variables that it creates.
    """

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
