"""Beam search over dense tensors, whose first two axes are the batch and the beam."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.layers.arguments import check_type
from paddle._src.fluid.layers.control_flow import gather_tree
from paddle._src.fluid.layers.math.activations import log, softmax
from paddle._src.fluid.layers.math.elementwise import elementwise_add
from paddle._src.fluid.layers.math.logic import equal, logical_not, logical_or
from paddle._src.fluid.layers.math.reductions import topk
from paddle._src.fluid.layers.rnn.cells import RNNCell, choose_rows
from paddle._src.fluid.layers.rnn.decoding import Decoder
from paddle._src.fluid.layers.tensor.creation import (
    assign,
    cast,
    fill_constant,
    fill_constant_batch_size_like,
    zeros_like,
)
from paddle._src.fluid.layers.tensor.creation import range as arange
from paddle._src.fluid.layers.tensor.indexing import gather_nd
from paddle._src.fluid.layers.tensor.joining import expand, stack
from paddle._src.fluid.layers.tensor.reshaping import reshape, shape, transpose, unsqueeze
from paddle._src.fluid.layers.utils import flatten, map_structure
from refluid.ir import VarType


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences. Its result is their ids, best first.

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` its outputs into logits.
    Subclasses written for 1.8.5 use the methods with underscores too.

    Args:
        cell: An `RNNCell`. It runs on [batch * beam_size, ...], so give whatever else it reads to
            `tile_beam_merge_with_batch`.
        start_token, end_token: The id that the first step is given, and the one that ends a
            sequence.

    >>> def embed(ids):
    ...     return fluid.embedding(ids, [50, 8], param_attr="table")
    >>> def to_logits(outputs):
    ...     return layers.fc(outputs, 50, num_flatten_dims=2)
    >>> decoder = layers.BeamSearchDecoder(layers.GRUCell(16), 0, 1, 4, embed, to_logits)
    >>> ids, _ = layers.dynamic_decode(decoder, layers.ones([2, 16], "float32"), max_step_num=0)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> exe.run(fetch_list=[ids])[0].shape  # batch, steps, beams
    (2, 1, 4)
    """

    cell: RNNCell
    embedding_fn: Callable[[Variable], Any] | None
    output_fn: Callable[[Any], Variable] | None
    # What stands for infinity among log probabilities.
    kinf = 1e9

    class OutputWrapper(NamedTuple):
        scores: Variable
        predicted_ids: Variable
        parent_ids: Variable

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Variable
        finished: Variable
        lengths: Variable

    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Variable], Any] | None = None,
        output_fn: Callable[[Any], Variable] | None = None,
    ) -> None:
        self.cell, self.beam_size = cell, beam_size
        self.start_token, self.end_token = start_token, end_token
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Repeat each row `beam_size` times, for what the cell reads besides its states."""
        check_type("tile_beam_merge_with_batch", "x", x, Variable)
        # Only with the two axes last can `reshape` copy the others, whose sizes may be unknown.
        others = len(x.shape) - 1
        moved = transpose(_with_beams(x, beam_size), [*range(2, others + 2), 0, 1])
        return transpose(reshape(moved, [0] * others + [-1]), [others, *range(others)])

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        like = flatten(initial_cell_states)[0]
        self.batch_size = shape(like)[0]
        self.start_token_tensor = fill_constant([1], "int64", self.start_token)
        self.end_token_tensor = fill_constant([1], "int64", self.end_token)

        def for_beams(dtype: str, value: float) -> Variable:
            return fill_constant_batch_size_like(like, [-1, self.beam_size], dtype, value)

        # All beams start alike, so only the first may be extended.
        handicaps = np.where(np.arange(self.beam_size) == 0, 0, -self.kinf).astype("float32")
        precision = "float64" if like.dtype is VarType.FP64 else "float32"
        state = self.StateWrapper(
            cell_states=map_structure(self._expand_to_beam_size, initial_cell_states),
            log_probs=for_beams(precision, 0) + assign(handicaps),
            finished=for_beams("bool", False),
            lengths=for_beams("int64", 0),
        )
        return self._embedded(for_beams("int64", self.start_token)), state, state.finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        merged = map_structure(self._merge_batch_beams, [inputs, states.cell_states])
        results = tuple(self.cell(*merged, **kwargs))
        outputs, cell_states = map_structure(self._split_batch_beams, results)
        logits = self.output_fn(outputs) if self.output_fn else outputs
        chosen, state = self._beam_search_step(time, logits, cell_states, states)
        chosen.predicted_ids.stop_gradient = True
        return chosen, state, self._embedded(chosen.predicted_ids), state.finished

    def finalize(
        self, outputs: Any, final_states: Any, sequence_lengths: Variable
    ) -> tuple[Any, Any]:
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    def _beam_search_step(
        self, time: Variable, logits: Variable, next_cell_states: Any, beam_state: Any
    ) -> tuple[Any, Any]:
        self.vocab_size = logits.shape[-1]
        if not -self.vocab_size <= self.end_token < self.vocab_size:
            raise ValueError(f"end_token is {self.end_token}, but the logits are {logits.shape}")
        only_end = np.full(self.vocab_size, -self.kinf, "float32")
        only_end[self.end_token] = 0
        self.noend_mask_tensor = assign(only_end)
        self.vocab_size_tensor = fill_constant([1], "int64", self.vocab_size)

        gains = self._mask_probs(log(softmax(logits)), beam_state.finished)
        totals = elementwise_add(gains, beam_state.log_probs, axis=0)
        scores, places = topk(
            reshape(totals, [-1, self.beam_size * self.vocab_size]), self.beam_size
        )
        parents, ids = places // self.vocab_size_tensor, places % self.vocab_size_tensor
        cell_states, finished, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            [next_cell_states, beam_state.finished, beam_state.lengths],
        )
        state = self.StateWrapper(
            cell_states,
            scores,
            logical_or(finished, equal(ids, self.end_token_tensor)),
            lengths + cast(logical_not(finished), lengths.dtype),
        )
        return self.OutputWrapper(scores, ids, parents), state

    def _mask_probs(self, probs: Variable, finished: Variable) -> Variable:
        """Let a finished beam go on only with the end token, which costs it nothing."""
        only_end = zeros_like(probs) + self.noend_mask_tensor
        return choose_rows(cast(finished, probs.dtype), only_end, probs)

    def _gather(self, x: Variable, indices: Variable, batch_size: Variable) -> Variable:
        """For each item of the batch, the beams of `x` that its row of `indices` names."""
        items = arange(0, cast(batch_size, indices.dtype), 1, indices.dtype)
        coordinates = stack([self._expand_to_beam_size(items), indices], axis=2)
        coordinates.stop_gradient = True
        return gather_nd(x, coordinates)

    def _embedded(self, ids: Variable) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids

    def _expand_to_beam_size(self, x: Variable) -> Variable:
        return _with_beams(x, self.beam_size)

    def _split_batch_beams(self, x: Variable) -> Variable:
        return reshape(x, [-1, self.beam_size, *x.shape[1:]])

    def _merge_batch_beams(self, x: Variable) -> Variable:
        return reshape(x, [-1, *x.shape[2:]])


def _with_beams(x: Variable, beam_size: int) -> Variable:
    return expand(unsqueeze(x, [1]), [1, beam_size] + [1] * (len(x.shape) - 1))
