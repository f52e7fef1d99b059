"""Scores that a program gathers as it runs, in persistable variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle.fluid import layers, metrics, unique_name
from paddle.fluid.executor import Executor
from paddle.fluid.framework import Program, Variable, program_guard
from paddle.fluid.initializer import Constant
from paddle.fluid.layer_helper import LayerHelper
from refluid.runtime import as_fetched

__all__ = ["ChunkEvaluator", "EditDistance"]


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
                twin = program.current_block()._clone_variable(state)
                layers.fill_constant(state.shape, state.dtype, 0, out=twin)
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
        twins = [program.current_block()._clone_variable(state) for state in self.states]
        return executor.run(program, fetch_list=twins)


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of `layers.chunk_eval` over many batches."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        *self.metrics, inferred, labelled, correct = layers.chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        self.num_infer_chunks = self._running_total("num_infer_chunks", inferred)
        self.num_label_chunks = self._running_total("num_label_chunks", labelled)
        self.num_correct_chunks = self._running_total("num_correct_chunks", correct)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> tuple[Any, ...]:
        totals = metrics.ChunkEvaluator()
        totals.update(*self._fetch_states(executor, eval_program))
        return tuple(map(_as_score, totals.eval()))


class EditDistance(Evaluator):
    """The mean of `layers.edit_distance`, and the share of sequences that have any error."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        ignored_tokens: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("edit_distance", **kwargs)
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        total = layers.reduce_sum(distances)
        wrong = layers.reduce_sum(layers.cast(distances != 0, "int64"))
        self.total_distance = self._running_total("total_distance", total)
        self.seq_num = self._running_total("seq_num", count)
        self.instance_error = self._running_total("instance_error", wrong)
        self.metrics = [total, wrong]

    def eval(self, executor: Executor, eval_program: Program | None = None) -> tuple[Any, ...]:
        total, count, wrong = self._fetch_states(executor, eval_program)
        return _as_score(total / count), _as_score(wrong / count)


def _as_score(value: Any) -> np.ndarray:
    return as_fetched(np.array([float(value)], np.float32))
