"""What all optimizers share: gradients, learning rates and the order of the work."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, ClassVar

from paddle._src.fluid import layers
from paddle._src.fluid.framework import (
    Block,
    Operator,
    Parameter,
    Program,
    VarBase,
    Variable,
    as_list,
    default_main_program,
    in_dygraph_mode,
    mode,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.backward import append_backward, error_clip_callback
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.error_context import at_call_site
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.regularizer import (
    WeightDecayRegularizer,
    append_regularization_ops,
)
from paddle._src.fluid.framework.spellings import Function, accepts_earlier
from paddle._src.fluid.layers.decays import LearningRateDecay
from paddle._src.fluid.optimizer.clip import GradientClipBase, append_gradient_clip_ops
from paddle._src.fluid.optimizer.state import OptimizerState
from refluid.core.collection import without_gc
from refluid.core.signatures import apply_rule
from refluid.errors import EnforceNotMet
from refluid.ir import VarType
from refluid.ops import lookup
from refluid.ops.optimizers.foreach import UpdateRule, checked_state, update_all
from refluid.runtime.locking import training_step

Rate = float | Variable | LearningRateDecay
Variables = Collection[Variable | str] | None
Regularizer = WeightDecayRegularizer | None
Clip = GradientClipBase | None


def _clipping(minimize: Function, clip: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Until 1.7 the clip was an argument of `minimize`."""
    own, self._grad_clip = self._grad_clip, clip
    try:
        return minimize(self, *args, **kwargs)
    finally:
        self._grad_clip = own


class Optimizer(OptimizerState):
    """Adds to a program the operators that train it, or in dygraph mode takes a step at once.

    A subclass names its operator in `type`, its accumulators in `_state` and its attributes in
    `_arguments`. It may instead override `_create_accumulators` and `_append_optimize_op`.

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or in dygraph
            mode a `LearningRateDecay`.
        parameter_list: The parameters to train. Dygraph mode needs it; a program's default is all.
        regularization: The weight decay of parameters that have none of their own.
        grad_clip: How gradients are clipped, such as a `GradientClipByGlobalNorm`.
        name: A prefix for the names of the variables that it creates.
    """

    regularization: Regularizer
    type: str
    # From the operator's slot to the name of the accumulator that fills it.
    _state: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Variables = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if isinstance(learning_rate, LearningRateDecay):
            if not in_dygraph_mode():
                raise TypeError(f"{type(learning_rate).__name__} works only in dygraph mode")
        elif not isinstance(learning_rate, Real | Variable):
            raise TypeError(f"learning_rate must be a float or a Variable, not {learning_rate!r}")
        if not isinstance(grad_clip, GradientClipBase | None):
            raise TypeError(f"grad_clip must be one of fluid.clip's classes, not {grad_clip!r}")
        super().__init__(learning_rate, name)
        self.regularization = regularization
        once = isinstance(parameter_list, Iterator)
        self._parameter_list = list(parameter_list or ()) if once else parameter_list
        self._grad_clip = grad_clip
        self._dtype: VarType | None = None
        # The ids of the last step's parameters, those, and their state as `update_all` takes it.
        self._last_step: tuple[list[int], list[Any], list[Any]] = [], [], []
        self._learning_rate_map: dict[Program, Variable] = {}
        if isinstance(learning_rate, Variable):
            self._learning_rate_map[default_main_program()] = learning_rate

    @accepts_earlier(handled={"grad_clip": _clipping})
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
    ) -> tuple[list[Operator], list[Any]]:
        """`backward`, then `apply_optimize`. Returns the updates and the (parameter, gradient)s.

        In dygraph mode it uses the gradients that `loss.backward()` left, and clears none.

        Args:
            loss: The variable to make smaller, of shape [1].
            startup_program: Where the optimizer's state is initialized, by default the startup
                program.
            parameter_list: The parameters to update, or their names.
            no_grad_set: Variables, or names, that get no gradient.
        """
        pairs = self.backward(
            loss,
            startup_program=startup_program,
            parameter_list=parameter_list,
            no_grad_set=no_grad_set,
        )
        arguments: dict[str, Any] = {"startup_program": startup_program, "params_grads": pairs}
        if not in_dygraph_mode():
            return self.apply_optimize(loss, **arguments), pairs
        with mode.tape_off(), training_step:
            return self.apply_optimize(loss, **arguments), pairs

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
        callbacks: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Add the gradients of a loss of shape [1]. Returns (parameter, gradient) pairs."""
        if not isinstance(loss, Variable):
            raise AssertionError(f"the loss must be a Variable, not {type(loss).__name__}")
        if in_dygraph_mode():
            self._dtype = loss.dtype
            return self._stored_gradients(parameter_list)
        if loss.shape != (1,):
            raise AssertionError(
                f"the loss must have shape [1], not {list(loss.shape)}: use fluid.layers.mean"
            )
        self._dtype = loss.dtype
        program = loss.block.program
        frozen = [param for param in program.all_parameters() if not param.trainable]
        with program_guard(program, startup_program):
            return append_backward(
                loss,
                parameter_list or self._parameter_list,
                [*as_list(no_grad_set), *frozen],
                [error_clip_callback] if callbacks is None else callbacks,
            )

    def _stored_gradients(self, given: Variables) -> list[Any]:
        """The constructor's list wins. Until 1.6 there was none, and the default was all."""
        params: Any = given if self._parameter_list is None else self._parameter_list
        try:
            return [
                (param, grad)
                for param in (mode.tracer.all_parameters() if params is None else params)
                if param.trainable and (grad := param._grad_ivar()) is not None
            ]
        except AttributeError:
            raise TypeError("parameter_list must hold parameters of dygraph mode") from None

    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: Iterable[Any]
    ) -> list[Operator]:
        """`apply_gradients`, in the loss's program."""
        if in_dygraph_mode():
            pairs = params_grads if self._grad_clip is None else self._grad_clip(params_grads)
            pairs = append_regularization_ops(pairs, self.regularization)
            return self._create_optimization_pass(pairs)
        with program_guard(loss.block.program, startup_program), without_gc():
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Iterable[Any]) -> list[Operator]:
        """Clip the gradients, add weight decay, and update the parameters in order of name."""
        pairs = sorted(params_grads, key=lambda pair: pair[0].name)
        pairs = (self._grad_clip or append_gradient_clip_ops)(pairs)
        return self._create_optimization_pass(append_regularization_ops(pairs, self.regularization))

    def current_step_lr(self) -> Any:
        """The learning rate of the last step, or before any step that of the first."""
        mode.require_dygraph("current_step_lr")
        rate = self._global_learning_rate()
        if rate is None:
            rate = self._learning_rate
            rate = rate._upcoming() if isinstance(rate, LearningRateDecay) else rate
        return rate.numpy()[0] if isinstance(rate, VarBase) else rate

    def clear_gradients(self) -> None:
        """Make the gradient of each of its trainable parameters zeros, if it has one."""
        mode.require_dygraph("clear_gradients")
        params: Any = self._parameter_list
        for param in mode.tracer.all_parameters() if params is None else params:
            if param.trainable:
                param.clear_gradient()

    def _update_now(self, parameters_and_grads: Sequence[Any]) -> None:
        block = default_main_program().global_block()
        pairs = [pair for pair in parameters_and_grads if pair[1] is not None and pair[0].trainable]
        params = [param for param, _ in pairs]
        rule = self._fused_rule(params[0]) if params else None
        if (ids := list(map(id, params))) != self._last_step[0] or rule is None:
            self.helper = LayerHelper(type(self).__name__)
            self._create_accumulators(block, params)
            names = self._state.values() if rule else ()
            state = [self._get_accumulator(name, param) for name in names for param in params]
            self._last_step = ids if rule else [], params, state
        self._create_global_learning_rate()
        weights, grads = [param.rows for param in params], [grad.rows for _, grad in pairs]
        if rule is None:
            checked_state(weights, grads, [], [])
            for pair in pairs:
                self._append_optimize_op(block, pair)
        else:
            tensors = [var.rows for var in self._last_step[2]]
            update_all(weights, grads, self._rates(pairs), tensors, rule=rule)
        self._finish_update(block, parameters_and_grads)

    def _fused_rule(self, param: Parameter) -> UpdateRule | None:
        """The rule by which one call updates all the parameters, if there is one."""
        if self._overrides("_append_optimize_op") or not hasattr(self, "type"):
            return None
        rule, attrs = lookup(self.type).foreach_rule, self._arguments(param)
        if rule is None or any(isinstance(value, Variable) for value in attrs.values()):
            return None
        return _update_rule(self.type, *attrs.items())

    def _rates(self, pairs: Sequence[Any]) -> list[Any]:
        if self._overrides("_create_param_lr"):
            return [self._create_param_lr(pair).rows for pair in pairs]  # type: ignore[attr-defined]
        factors = [param.optimize_attr["learning_rate"] for param, _ in pairs]
        distinct: Any = dict(zip(factors, pairs))
        rates: Any = {factor: self._create_param_lr(pair) for factor, pair in distinct.items()}
        return [rates[factor].rows for factor in factors]

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Optimizer, method)

    def _create_optimization_pass(self, parameters_and_grads: Sequence[Any]) -> list[Operator]:
        if in_dygraph_mode():
            try:
                with training_step:
                    self._update_now(parameters_and_grads)
            except EnforceNotMet as error:
                raise at_call_site(error) from None
            return []
        program = default_main_program()
        block = program.current_block()
        start = len(block.ops)
        self.helper = LayerHelper(type(self).__name__)
        trained = [(param, grad) for param, grad in parameters_and_grads if param.trainable]
        self._create_accumulators(block, [param for param, _ in trained])
        self._create_global_learning_rate()
        with program._optimized_guard():
            for param, grad in trained:
                if grad is not None:
                    with program._optimized_guard((param, grad)):
                        self._append_optimize_op(block, (param, grad))
            self._finish_update(block, parameters_and_grads)
        return block.ops[start:]

    def _create_accumulators(self, block: Block, parameters: Sequence[Parameter]) -> None:
        for param in parameters:
            for slot, name in self._state.items():
                self._add_accumulator(name, param, **self._initial_state().get(slot, {}))

    def _initial_state(self) -> dict[str, dict[str, Any]]:
        """Arguments of `_add_accumulator`, for slots that are not zeros like their parameter."""
        return {}

    def _arguments(self, param: Parameter) -> dict[str, Any]:
        """The operator's attributes, and any other inputs."""
        return {}

    def _append_optimize_op(self, block: Block, param_and_grad: Sequence[Any]) -> Any:
        if not hasattr(self, "type"):
            raise NotImplementedError(f"{type(self).__name__} must define _append_optimize_op")
        param, grad = param_and_grad
        definition = lookup(self.type)
        state = {slot: self._get_accumulator(name, param) for slot, name in self._state.items()}
        inputs: dict[str, Any] = {"Param": param, "Grad": grad, **state}
        if any(slot.name == "LearningRate" for slot in definition.inputs):
            inputs["LearningRate"] = self._create_param_lr(param_and_grad)
        outputs = {output: inputs[slot] for output, slot in definition.in_place.items()}
        emit_in(block, self.type, "", **inputs, **outputs, **self._arguments(param))
        return None if in_dygraph_mode() else block.ops[-1]

    def _finish_update(self, block: Block, parameters_and_grads: Sequence[Any]) -> None:
        """Add what must follow all the updates."""

    def _global_learning_rate(self, program: Program | None = None) -> Any:
        """The variable that holds the learning rate, or None before `minimize`."""
        return self._learning_rate_map.get(program or default_main_program())

    def _create_global_learning_rate(self) -> None:
        if isinstance(self._learning_rate, LearningRateDecay):
            self._learning_rate_map[default_main_program()] = self._learning_rate()
            return
        if self._global_learning_rate() is not None:
            return
        if isinstance(self._learning_rate, Variable):
            raise TypeError("the learning rate is a variable of another program than the loss's")
        self._learning_rate_map[default_main_program()] = layers.create_global_var(
            [1],
            self._learning_rate,
            self._dtype or VarType.FP32,
            persistable=True,
            name=unique_name.generate("learning_rate"),
        )

    def _create_param_lr(self, param_and_grad: Sequence[Any]) -> Variable:
        """A parameter's own rate is a factor on the optimizer's, or a variable in its place."""
        own = param_and_grad[0].optimize_attr["learning_rate"]
        if isinstance(own, Variable):
            return own
        if own == 1:
            return self._global_learning_rate()
        with default_main_program()._lr_schedule_guard(is_with_opt=True):
            return self._global_learning_rate() * own

    # Public until 2018.
    global_learning_rate = _global_learning_rate


@lru_cache(maxsize=256)
def _update_rule(op_type: str, *attrs: tuple[str, Any]) -> UpdateRule:
    # Decoding rounds to float32, as Adam's stored powers of beta are. They must agree.
    op = lookup(op_type)
    assert op.foreach_rule is not None
    return apply_rule(op.foreach_rule, [], op.decode_attrs(dict(attrs)))
