"""Optimizers that are made from another one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import (
    Operator,
    Program,
    Variable,
    default_startup_program,
    in_dygraph_mode,
    mode,
    program_guard,
)
from paddle._src.fluid.framework.backward import append_backward
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.optimizer.base import Optimizer, Variables
from refluid.runtime.locking import training_step


class LookaheadOptimizer:
    """Keeps a slow copy of each parameter, named `NAME@SLOW`, beside another optimizer.

    After every `k` steps, both copies become `alpha * fast + (1 - alpha) * slow`.

    Args:
        inner_optimizer: The optimizer that takes the steps of the fast copies.
    """

    type = "lookahead"

    def __init__(self, inner_optimizer: Any, alpha: float = 0.5, k: int = 5) -> None:
        mode.require_static("LookaheadOptimizer")
        if inner_optimizer is None:
            raise AssertionError("inner_optimizer cannot be None")
        if not 0 <= alpha <= 1:
            raise AssertionError(f"alpha must be from 0 to 1, not {alpha}")
        if not (isinstance(k, int) and k > 0):
            raise AssertionError(f"k must be a positive integer, not {k!r}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def minimize(self, loss: Variable, startup_program: Program | None = None) -> Any:
        """The inner optimizer's `minimize`, followed by the periodic averaging."""
        result = self.inner_optimizer.minimize(loss, startup_program=startup_program)
        program = loss.block.program
        with program_guard(program, startup_program), program._optimized_guard():
            pairs = [(fast, _slow_copy(fast)) for fast in program.all_parameters()]
            k = _persistable("lookahead_k", self.k, "int32")
            alpha = _persistable("lookahead_alpha", self.alpha, "float32")
            step = layers.increment(_persistable("lookahead_step", 0, "int32"))
            due = layers.equal(layers.elementwise_mod(step, k), layers.zeros([1], "int32"))
            with layers.Switch() as switch, switch.case(due):
                for fast, slow in pairs:
                    weight = layers.cast(alpha, fast.dtype)
                    mixed = fast * weight + slow * (1.0 - weight)
                    layers.assign(mixed, slow)
                    layers.assign(mixed, fast)
        return result


def _persistable(name: str, value: float, dtype: str) -> Variable:
    return layers.create_global_var([1], value, dtype, persistable=True, name=name)


def _slow_copy(fast: Variable) -> Variable:
    name, startup = f"{fast.name}@SLOW", default_startup_program().global_block()
    slow = fast.block.create_var(name=name, shape=fast.shape, dtype=fast.dtype, persistable=True)
    emit_in(startup, "assign", "", X=startup.var(fast.name), Out=startup._clone_variable(slow))
    return slow


class RecomputeOptimizer(Optimizer):
    """Another optimizer, in less memory and more time. The numbers stay the same.

    What is computed between the variables given to `_set_checkpoints` is not kept for the
    gradients, but computed again. The inputs and results of random operators, loops and
    branches are kept, and so is all that follows the last checkpoint.

    Args:
        optimizer: The optimizer that takes the steps.
    """

    def __init__(self, optimizer: Any) -> None:
        mode.require_static("RecomputeOptimizer")
        super().__init__(optimizer._learning_rate)
        self._optimizer = optimizer
        self._learning_rate_map = optimizer._learning_rate_map
        self._checkpoints: Sequence[Variable] | None = None

    def _set_checkpoints(self, checkpoints: Sequence[Variable]) -> None:
        self._checkpoints = checkpoints

    def load(self, stat_dict: Mapping[str, Any]) -> None:
        raise NotImplementedError("RecomputeOptimizer has no load function: use fluid.load")

    # Only those of `_set_checkpoints` ever counted.
    @accepts_earlier(ignored=["checkpoints"])
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
        callbacks: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Add the gradients, which recompute. Returns (parameter, gradient) pairs."""
        self._optimizer._dtype = loss.dtype
        with program_guard(loss.block.program, startup_program):
            return append_backward(loss, parameter_list, no_grad_set, callbacks, self._checkpoints)

    def apply_gradients(self, params_grads: Iterable[Any]) -> list[Operator]:
        return self._optimizer.apply_gradients(params_grads)

    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: Iterable[Any]
    ) -> list[Operator]:
        return self._optimizer.apply_optimize(
            loss, startup_program=startup_program, params_grads=params_grads
        )

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
    ) -> tuple[list[Operator], list[Any]]:
        """`backward`, then the other optimizer's updates."""
        if not isinstance(loss, Variable):
            raise AssertionError(f"the loss must be a Variable, not {type(loss).__name__}")
        if self._checkpoints is None:
            raise AssertionError("call _set_checkpoints before minimize")
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)


class DecoupledWeightDecay(Optimizer):
    """The part of `extend_with_decoupled_weight_decay`'s classes that shrinks the parameters."""

    def __init__(
        self,
        weight_decay: float | Variable,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(weight_decay, float | Variable):
            raise TypeError(f"weight_decay must be a float or a Variable, not {weight_decay!r}")
        super().__init__(**kwargs)
        self._coeff, self._apply_decay_param_fun = weight_decay, apply_decay_param_fun

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
    ) -> tuple[list[Operator], list[Any]]:
        """Add the gradients, shrink the parameters, then take the base optimizer's step."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        if in_dygraph_mode():
            with mode.tape_off(), training_step:
                self._decay(pairs)
                return self.apply_optimize(loss, startup_program, pairs), pairs
        with program_guard(loss.block.program), loss.block.program._optimized_guard():
            self._decay(pairs)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def _decay(self, pairs: Sequence[Any]) -> None:
        chosen = self._apply_decay_param_fun
        for param, grad in pairs:
            if grad is not None and (chosen is None or chosen(param.name)):
                layers.assign(param - param * self._coeff, param)


def extend_with_decoupled_weight_decay(base_optimizer: type[Optimizer]) -> type[Optimizer]:
    """A subclass that first does `param -= weight_decay * param` at each step, as AdamW does.

    It takes `weight_decay`, which the learning rate does not scale, then `apply_decay_param_fun`,
    which picks parameters by name, then the base's arguments as keywords.
    """
    if not (isinstance(base_optimizer, type) and issubclass(base_optimizer, Optimizer)):
        raise TypeError(f"base_optimizer must be a subclass of Optimizer, not {base_optimizer!r}")
    return type("OptimizerWithDecoupledWeightDecay", (DecoupledWeightDecay, base_optimizer), {})
