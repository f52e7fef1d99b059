"""Scores that a program gathers as it runs, in persistable variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid import layers
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import Program, Variable
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.spellings import IN_PROGRAMS
from paddle._src.fluid.metrics import accumulators as metrics
from paddle._src.fluid.metrics.base import Evaluator
from paddle._src.fluid.metrics.detection import DetectionMAP
from refluid.runtime import as_fetched

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of `layers.chunk_eval` over many batches."""

    @accepts_earlier(handled=IN_PROGRAMS)
    def __init__(
        self,
        input: Variable,
        label: Variable,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        *self.metrics, inferred, labeled, correct = layers.chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        self.num_infer_chunks = self._running_total("num_infer_chunks", inferred)
        self.num_label_chunks = self._running_total("num_label_chunks", labeled)
        self.num_correct_chunks = self._running_total("num_correct_chunks", correct)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> tuple[Any, ...]:
        totals = metrics.ChunkEvaluator()
        totals.update(*self._fetch_states(executor, eval_program))
        return tuple(map(_as_score, totals.eval()))


class EditDistance(Evaluator):
    """The mean of `layers.edit_distance`, and the share of sequences that have any error."""

    @accepts_earlier(handled=IN_PROGRAMS)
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
