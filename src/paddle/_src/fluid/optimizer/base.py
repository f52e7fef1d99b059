"""What all optimizers share: gradients, learning rates, accumulators and the order of the work."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

from paddle._src.fluid import layers
from paddle._src.fluid.framework import (
    Block,
    Operator,
    Parameter,
    Program,
    Variable,
    as_list,
    default_main_program,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.backward import append_backward, error_clip_callback
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.regularizer import (
    WeightDecayRegularizer,
    append_regularization_ops,
)
from paddle._src.fluid.optimizer.clip import GradientClipBase, append_gradient_clip_ops
from refluid.ir import VarType
from refluid.ops import lookup

Rate = float | Variable
Variables = Collection[Variable | str] | None
Regularizer = WeightDecayRegularizer | None
Clip = GradientClipBase | None


class Optimizer:
    """Adds to a program the operators that train it.

    A subclass names its operator in `type`, its accumulators in `_state` and its attributes in
    `_arguments`. It may instead override `_create_accumulators` and `_append_optimize_op`.
    """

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
        if not isinstance(learning_rate, Real | Variable):
            raise TypeError(f"learning_rate must be a float or a Variable, not {learning_rate!r}")
        if not isinstance(grad_clip, GradientClipBase | None):
            raise TypeError(f"grad_clip must be one of fluid.clip's classes, not {grad_clip!r}")
        self.regularization = regularization
        self._learning_rate = learning_rate
        self._parameter_list = parameter_list
        self._grad_clip = grad_clip
        self._name = name
        self._dtype: VarType | None = None
        self._accumulators: dict[str, dict[str, Variable]] = defaultdict(dict)
        self._opti_name_list: list[str] = []
        self._learning_rate_map: dict[Program, Variable] = {}
        if isinstance(learning_rate, Variable):
            self._learning_rate_map[default_main_program()] = learning_rate

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Variables = None,
        no_grad_set: Variables = None,
    ) -> tuple[list[Operator], list[Any]]:
        """`backward`, then `apply_optimize`. Returns the updates and the (parameter, gradient)s."""
        pairs = self.backward(
            loss,
            startup_program=startup_program,
            parameter_list=parameter_list,
            no_grad_set=no_grad_set,
        )
        return self.apply_optimize(loss, startup_program=startup_program, params_grads=pairs), pairs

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

    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: Iterable[Any]
    ) -> list[Operator]:
        """`apply_gradients`, in the loss's program."""
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Iterable[Any]) -> list[Operator]:
        """Clip the gradients, add weight decay, and update the parameters in order of name."""
        pairs = sorted(params_grads, key=lambda pair: pair[0].name)
        pairs = (self._grad_clip or append_gradient_clip_ops)(pairs)
        return self._create_optimization_pass(append_regularization_ops(pairs, self.regularization))

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the accumulators made so far."""
        return self._opti_name_list

    def _create_optimization_pass(self, parameters_and_grads: Sequence[Any]) -> list[Operator]:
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

    def _append_optimize_op(self, block: Block, param_and_grad: Sequence[Any]) -> Operator:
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
        return block.ops[-1]

    def _finish_update(self, block: Block, parameters_and_grads: Sequence[Any]) -> None:
        """Add what must follow all the updates."""

    def _global_learning_rate(self, program: Program | None = None) -> Any:
        """The variable that holds the learning rate, or None before `minimize`."""
        return self._learning_rate_map.get(program or default_main_program())

    def _create_global_learning_rate(self) -> None:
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

    def _add_accumulator(
        self,
        name: str,
        param: Variable,
        dtype: Any = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: VarType | None = None,
        device: str | None = None,
    ) -> Variable:
        name = self._prefixed(name)
        if param.name in self._accumulators[name]:
            raise ValueError(
                f"this optimizer already keeps a {name} for {param.name!r}: "
                "make a new one for each minimize"
            )
        var = self.helper.create_global_variable(
            persistable=True,
            name=unique_name.generate(f"{param.name}_{name}"),
            dtype=dtype or param.dtype,
            type=type or param.type,
            shape=param.shape if shape is None else shape,
            belong_to_optimizer=True,
        )
        self.helper.set_variable_initializer(var, Constant(float(fill_value)))
        self._opti_name_list.append(var.name)
        self._accumulators[name][param.name] = var
        return var

    def _get_accumulator(self, name: str, param: Variable) -> Variable:
        found = self._accumulators.get(self._prefixed(name), {}).get(param.name)
        if found is None:
            raise ValueError(f"this optimizer keeps no {name} for {param.name!r}")
        return found

    def _prefixed(self, name: str) -> str:
        return name if self._name is None else f"{self._name}_{name}"

    # Public until 2018.
    global_learning_rate = _global_learning_rate
