"""Averages of the parameters over recent steps, which can stand in for them in a test."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from paddle._src.fluid import layers
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import (
    Parameter,
    Program,
    Variable,
    default_main_program,
    program_guard,
    unique_name,
)
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.optimizer.base import Optimizer, Regularizer

_EMA_STEPS = "@EMA_STEP_COUNTER@"


class _ParameterSwap:
    """Swaps the parameters for their averages, and back."""

    def _build_swaps(
        self, params: Sequence[Parameter], average_of: Callable[[Parameter], Variable]
    ) -> None:
        self.apply_program, self.restore_program = Program(), Program()
        for param in params:
            with program_guard(self.apply_program):
                backup = self.apply_program.global_block().create_var(
                    name=unique_name.generate(f"{param.name}.tmp"), persistable=True
                )
                layers.assign(_here(param), backup)
                layers.assign(average_of(param), _here(param))
            with program_guard(self.restore_program):
                layers.assign(_here(backup), _here(param))

    @contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the parameters inside a `with`, or until `restore`."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        """Bring back the parameters that `apply` replaced."""
        executor.run(self.restore_program)


class ModelAverage(_ParameterSwap, Optimizer):
    """The mean of each parameter over the current window and the last. Make it after `minimize`.

    Inside `with average.apply(executor):`, the parameters hold those means.

    Args:
        average_window_rate: A window closes once it holds this share of all the steps so far.
        min_average_window, max_average_window: Bounds on a window's steps, which outrank that.
        regularization: Has no effect.

    >>> w = layers.create_parameter([1], "float32", attr=fluid.initializer.Constant(0.0))
    >>> _ = fluid.optimizer.SGD(1.0).minimize(-w)
    >>> average = fluid.optimizer.ModelAverage(0.15)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> for _ in range(3):  # w becomes 1, 2 and 3
    ...     _ = exe.run()
    >>> with average.apply(exe):
    ...     np.array(fluid.global_scope().find_var(w.name).get_tensor()).tolist()
    [2.0]
    """

    _SUMS = ("sum_1", "sum_2", "sum_3")
    _COUNTS = ("num_accumulates", "old_num_accumulates", "num_updates")

    @accepts_earlier(
        [
            "average_window_rate params_grads min_average_window max_average_window",
            "params_grads average_window_rate min_average_window max_average_window",
        ],
        ignored=["params_grads"],
    )
    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Regularizer = None,
        name: str | None = None,
    ) -> None:
        require_static("ModelAverage")
        super().__init__(0.0, regularization=regularization, name=name)
        self.average_window = average_window_rate
        self.min_average_window = min_average_window
        self.max_average_window = max_average_window
        self.helper = LayerHelper("average_accumulate")
        params = _averaged_parameters()
        with default_main_program()._optimized_guard():
            for param in params:
                self._accumulate(param)
        self._build_swaps(params, self._mean)

    def _accumulate(self, param: Parameter) -> None:
        state = {name: self._add_accumulator(name, param) for name in self._SUMS}
        for name in self._COUNTS:
            state[name] = self._add_accumulator(name, param, dtype="int64", shape=[1])
        self.helper.emit(
            "average_accumulates",
            param=param,
            **{f"{side}_{name}": var for side in ("in", "out") for name, var in state.items()},
            average_window=self.average_window,
            min_average_window=self.min_average_window,
            max_average_window=self.max_average_window,
        )

    def _mean(self, param: Parameter) -> Variable:
        total, count = (
            layers.sums([_here(self._get_accumulator(name, param)) for name in names])
            for names in (self._SUMS, self._COUNTS[:2])
        )
        return layers.elementwise_div(total, layers.cast(count, param.dtype))


class ExponentialMovingAverage(_ParameterSwap):
    """A moving average of each parameter, corrected for its start at zero.

    Call `update` once, after `minimize`. With a step count in `thres_steps`, the decay is at most
    `(1 + steps) / (10 + steps)`.

        average = decay * average + (1 - decay) * param

    Inside `with ema.apply(executor):`, a parameter is `average / (1 - decay ** steps)`.

    >>> w = layers.create_parameter([1], "float32", attr=fluid.initializer.Constant(0.0))
    >>> _ = fluid.optimizer.SGD(3.0).minimize(-w)
    >>> ema = fluid.optimizer.ExponentialMovingAverage(0.5)
    >>> ema.update()
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> for _ in range(2):  # w becomes 3, and then 6
    ...     _ = exe.run()
    >>> with ema.apply(exe):
    ...     np.array(fluid.global_scope().find_var(w.name).get_tensor()).tolist()
    [5.0]
    """

    def __init__(
        self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None
    ) -> None:
        require_static("ExponentialMovingAverage")
        self._name = name or ""
        self._decay_var = _scheduled_decay(decay, thres_steps)
        self._params = _averaged_parameters()
        self._ema_vars = {
            param.name: layers.create_global_var(
                param.shape,
                0.0,
                param.dtype,
                persistable=True,
                name=unique_name.generate(f"{self._name}{param.name}_ema"),
            )
            for param in self._params
        }
        self._build_swaps(self._params, self._corrected)

    def update(self) -> None:
        """Have each run of the program move the averages towards the parameters."""
        with default_main_program()._optimized_guard():
            layers.autoincreased_step_counter(_EMA_STEPS)
            share = 1 - self._decay_var
            for param in self._params:
                average = self._ema_vars[param.name]
                layers.assign(average * self._decay_var + param * share, average)

    def _corrected(self, param: Parameter) -> Variable:
        block = default_main_program().global_block()
        if not block.has_var(_EMA_STEPS):
            layers.create_global_var([1], 0, "int64", persistable=True, name=_EMA_STEPS)
        # Before the first step the average is zero, and must not be divided by zero.
        one = layers.fill_constant([1], "float32", 1)
        steps = layers.elementwise_max(layers.cast(block.var(_EMA_STEPS), "float32"), one)
        return _here(self._ema_vars[param.name]) / (1 - _here(self._decay_var) ** steps)


def _scheduled_decay(decay: float, thres_steps: Variable | None) -> Variable:
    program = default_main_program()
    name = "scheduled_ema_decay_rate"
    if program.global_block().has_var(name):
        name = unique_name.generate(name)
    current = layers.create_global_var([1], decay, "float32", persistable=True, name=name)
    if thres_steps is not None:
        with program._lr_schedule_guard():
            steps = layers.cast(thres_steps, "float32")
            limit = layers.fill_constant([1], "float32", decay)
            layers.assign(layers.elementwise_min((steps + 1) / (steps + 10), limit), current)
    return current


def _averaged_parameters() -> list[Parameter]:
    params = default_main_program().global_block().all_parameters()
    return [param for param in params if param.do_model_average in (None, True)]


def _here(var: Variable) -> Variable:
    """The current program's handle on a persistable variable of another."""
    return default_main_program().global_block()._clone_variable(var)
