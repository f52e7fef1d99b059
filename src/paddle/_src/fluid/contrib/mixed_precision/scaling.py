"""An optimizer that scales the loss, so that small gradients survive float16."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.contrib.mixed_precision.casting import rewrite_program, rewrite_program_bf16
from paddle._src.fluid.contrib.mixed_precision.lists import AutoMixedPrecisionLists
from paddle._src.fluid.framework import (
    Operator,
    Program,
    Variable,
    VarType,
    default_main_program,
    in_dygraph_mode,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.errors import Unsupported


class OptimizerWithMixedPrecision:
    """What `decorate` returns."""

    def __init__(
        self,
        optimizer: Any,
        amp_lists: AutoMixedPrecisionLists,
        init_loss_scaling: float,
        use_dynamic_loss_scaling: bool,
        incr_every_n_steps: int,
        decr_every_n_nan_or_inf: int,
        incr_ratio: float,
        decr_ratio: float,
        use_bf16: bool = False,
    ) -> None:
        if in_dygraph_mode():
            raise Unsupported("mixed_precision rewrites a program: it has no dygraph mode")
        self._optimizer, self._amp_lists = optimizer, amp_lists
        self._use_bf16 = use_bf16
        if use_bf16:  # It has float32's range.
            init_loss_scaling, use_dynamic_loss_scaling = 1.0, False
        self._scaled_loss: Variable | None = None
        self._loss_scaling = _state("loss_scaling", init_loss_scaling, "float32")
        self._use_dynamic_loss_scaling = use_dynamic_loss_scaling
        if use_dynamic_loss_scaling:
            self._periods = incr_every_n_steps, decr_every_n_nan_or_inf
            self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
            self._num_good_steps = _state("num_good_steps", 0, "int32")
            self._num_bad_steps = _state("num_bad_steps", 0, "int32")

    def get_loss_scaling(self) -> Variable:
        """The variable that holds the present factor."""
        return self._loss_scaling

    def get_scaled_loss(self) -> Variable | None:
        """The loss times the factor, or None before `backward`."""
        return self._scaled_loss

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Add the casts and the gradients. Returns [parameter, unscaled gradient] pairs."""
        program = loss.block.program
        if self._use_bf16:
            rewrite_program_bf16(program, self._amp_lists)
            self._scaled_loss = loss
            return self._optimizer.backward(
                loss, startup_program, parameter_list, no_grad_set, callbacks
            )
        rewrite_program(program, self._amp_lists)
        with program_guard(program, startup_program):
            wide = layers.cast(loss, "float32") if loss.dtype is VarType.FP16 else loss
            self._scaled_loss = wide * self._loss_scaling
            pairs = self._optimizer.backward(
                self._scaled_loss, startup_program, parameter_list, no_grad_set, callbacks
            )
            with program._optimized_guard():
                return [[param, _dense(grad) / self._loss_scaling] for param, grad in pairs]

    def apply_gradients(self, scaled_params_grads: Sequence[Any]) -> list[Operator]:
        """Update the parameters. With dynamic scaling, gradients that overflowed count as zeros."""
        if self._use_dynamic_loss_scaling:
            grads = [grad for _, grad in scaled_params_grads]
            with default_main_program()._optimized_guard():
                finite = layers.isfinite(layers.concat([layers.reduce_sum(g) for g in grads]))
                update_loss_scaling(
                    finite,
                    self._loss_scaling,
                    self._num_good_steps,
                    self._num_bad_steps,
                    layers.fill_constant([1], "int32", self._periods[0]),
                    layers.fill_constant([1], "int32", self._periods[1]),
                    incr_ratio=self._incr_ratio,
                    decr_ratio=self._decr_ratio,
                )
                with layers.Switch() as switch, switch.case(layers.logical_not(finite)):
                    for grad in grads:
                        layers.assign(layers.zeros_like(grad), grad)
        return self._optimizer.apply_gradients(scaled_params_grads)

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> tuple[list[Operator], list[Any]]:
        """`backward`, then `apply_gradients`. Returns the results of the second and the first."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(pairs), pairs


@accepts_earlier(
    [
        "optimizer init_loss_scaling incr_every_n_steps decr_every_n_nan_or_inf incr_ratio "
        "decr_ratio use_dynamic_loss_scaling"
    ],
    kinds={"amp_lists": (AutoMixedPrecisionLists, NoneType), "init_loss_scaling": (int, float)},
)
def decorate(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
    *,
    use_bf16: bool = False,
) -> OptimizerWithMixedPrecision:
    """Wrap an optimizer, so that it trains float32 weights through a float16 network.

    Args:
        amp_lists: Which operators run in float16.
        init_loss_scaling: The factor on the loss, which the gradients are divided by.
        incr_every_n_steps, incr_ratio: The factor is multiplied by the ratio once more than this
            many steps in a row have had finite gradients.
        decr_every_n_nan_or_inf, decr_ratio: The same for steps that overflowed, down to 1.
        use_dynamic_loss_scaling: False keeps the factor as it is, and checks no gradient.
        use_bf16: Multiply in bfloat16 instead. Variables stay float32, and the loss is not scaled.
    """
    return OptimizerWithMixedPrecision(
        optimizer,
        amp_lists or AutoMixedPrecisionLists(),
        init_loss_scaling,
        use_dynamic_loss_scaling,
        incr_every_n_steps,
        decr_every_n_nan_or_inf,
        incr_ratio,
        decr_ratio,
        use_bf16,
    )


def update_loss_scaling(
    is_overall_finite: Variable,
    prev_loss_scaling: Variable,
    num_good_steps: Variable,
    num_bad_steps: Variable,
    incr_every_n_steps: Variable,
    decr_every_n_nan_or_inf: Variable,
    incr_ratio: float,
    decr_ratio: float,
) -> None:
    """Count this step as good or bad, and write the next factor and counts in their variables."""
    zero = layers.fill_constant([1], "int32", 0)
    good = _where(is_overall_finite, num_good_steps + 1, zero)
    bad = _where(is_overall_finite, zero, num_bad_steps + 1)
    grows, shrinks = good > incr_every_n_steps, bad > decr_every_n_nan_or_inf
    larger = prev_loss_scaling * incr_ratio
    one = layers.fill_constant([1], "float32", 1)
    smaller = layers.elementwise_max(prev_loss_scaling * decr_ratio, one)
    scaling = _where(layers.logical_and(grows, layers.isfinite(larger)), larger, prev_loss_scaling)
    layers.assign(_where(shrinks, smaller, scaling), prev_loss_scaling)
    layers.assign(_where(grows, zero, good), num_good_steps)
    layers.assign(_where(shrinks, zero, bad), num_bad_steps)


def _where(condition: Variable, x: Variable, y: Variable) -> Variable:
    return emit("where", Condition=condition, X=x, Y=y)


def _dense(grad: Variable) -> Variable:
    if grad.type is VarType.SELECTED_ROWS:
        raise Unsupported(f"mixed_precision cannot unscale {grad.name}: use is_sparse=False")
    return grad


def _state(name: str, value: float, dtype: str) -> Variable:
    return layers.create_global_var([1], value, dtype, True, name=unique_name.generate(name))
