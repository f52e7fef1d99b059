"""What the classes of `metrics` and `evaluator` build on."""

import copy
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from paddle._src.fluid import layers
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import Program, Variable, program_guard, unique_name
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from refluid.runtime import as_fetched


class MetricBase:
    """Call `update` for each batch and `eval` for the score. The state is the public attributes."""

    def __init__(self, name: str | None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _public_state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Set the state's numbers and arrays to zero, and anything else to None."""
        for name, value in self._public_state().items():
            if isinstance(value, np.ndarray):
                setattr(self, name, np.zeros_like(value))
            else:
                setattr(self, name, type(value)() if isinstance(value, Real) else None)

    def get_config(self) -> dict[str, Any]:
        """The name, and a copy of the state."""
        return {"name": self._name, "states": copy.deepcopy(self._public_state())}

    def update(self, preds: Any, labels: Any) -> None:
        """Add a batch's results to the state."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        """The score of all batches since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class Evaluator:
    """Each run adds to the variables in `states`, and gives the batch's own `metrics`."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.states: list[Variable] = []
        self.metrics: list[Variable] = []
        self.helper = LayerHelper(name, **kwargs)
        if self.helper.main_program.current_block().idx != 0:
            raise ValueError("an evaluator cannot be made inside a loop or a branch")

    def reset(self, executor: Executor, reset_program: Program | None = None) -> None:
        """Set the states to zero."""
        program = reset_program or Program()
        with program_guard(program):
            for state in self.states:
                clone = program.current_block()._clone_variable(state)
                layers.fill_constant(state.shape, state.dtype, 0, out=clone)
        executor.run(program)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> Any:
        """The score of all the batches since `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")

    def _create_state(self, suffix: str, dtype: Any, shape: Sequence[int]) -> Variable:
        name = f"{unique_name.generate(self.helper.name)}_{suffix}"
        state = self.helper.create_variable(name=name, persistable=True, dtype=dtype, shape=shape)
        self.states.append(state)
        return state

    def _running_total(self, suffix: str, term: Variable) -> Variable:
        state = self._create_state(suffix, term.dtype, [1])
        self.helper.set_variable_initializer(state, Constant(0.0))
        return layers.sums([state, term], out=state)

    def _fetch_states(self, executor: Executor, program: Program | None) -> list[Any]:
        program = program or Program()
        clones = [program.current_block()._clone_variable(state) for state in self.states]
        return executor.run(program, fetch_list=clones)

    # Public until 2018.
    create_state = _create_state


def numbers(name: str, value: Any) -> Any:
    """Check a number or an array. An array of one element then also works as a number."""
    if not isinstance(value, Real | np.ndarray):
        raise ValueError(f"{name} must be a number or an array, not {type(value).__name__}")
    return as_fetched(value) if isinstance(value, np.ndarray) else value


def number(name: str, value: Any) -> Any:
    """Check a number, or an array that holds one."""
    if np.size(numbers(name, value)) != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {value.shape}")
    return numbers(name, value)
