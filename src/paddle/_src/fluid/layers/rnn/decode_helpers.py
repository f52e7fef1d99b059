"""A decoder that follows one sequence for each item, and the ways to choose its next input."""

from collections.abc import Callable
from typing import Any, NamedTuple

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.layers.math.activations import softmax
from paddle._src.fluid.layers.math.logic import equal, less_equal
from paddle._src.fluid.layers.math.reductions import argmax
from paddle._src.fluid.layers.random import sampling_id
from paddle._src.fluid.layers.rnn.cells import RNNCell, swap_batch_and_time
from paddle._src.fluid.layers.rnn.decoding import Decoder
from paddle._src.fluid.layers.tensor.creation import (
    cast,
    fill_constant,
    fill_constant_batch_size_like,
)
from paddle._src.fluid.layers.tensor.indexing import gather
from paddle._src.fluid.layers.tensor.reshaping import squeeze
from paddle._src.fluid.layers.tensor.slicing import pad
from paddle._src.fluid.layers.utils import map_structure


class DecodeHelper:
    """What `BasicDecoder` asks of a helper."""

    def initialize(self) -> tuple[Any, Variable]:
        """The first inputs, and which sequences are finished already."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def sample(self, time: Variable, outputs: Any, states: Any) -> Variable:
        """The ids that this step chooses: by default, the likeliest."""
        return argmax(outputs, axis=-1)

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        """Which sequences are finished, the next inputs, and the next states."""
        raise NotImplementedError(f"{type(self).__name__} does not define next_inputs")


class TrainingHelper(DecodeHelper):
    """Feeds given sequences, whatever the cell chooses.

    Args:
        inputs: The cell's inputs, [batch, steps, ...], or a nest of such tensors.
        sequence_length: [batch]. A sequence is finished after this many steps.
        time_major: The inputs are [steps, batch, ...].
    """

    def __init__(self, inputs: Any, sequence_length: Variable, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        steps = inputs if time_major else map_structure(swap_batch_and_time, inputs)
        # The last step asks for an input too.
        self._steps = map_structure(lambda x: pad(x, [0, 1] + [0, 0] * (len(x.shape) - 1)), steps)

    def initialize(self) -> tuple[Any, Variable]:
        return self._at(fill_constant([1], "int64", 0))

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        inputs, finished = self._at(time + 1)
        return finished, inputs, states

    def _at(self, time: Variable) -> tuple[Any, Variable]:
        inputs = map_structure(lambda steps: squeeze(gather(steps, time), [0]), self._steps)
        return inputs, less_equal(self.sequence_length, cast(time, self.sequence_length.dtype))


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds back the likeliest id, until it is `end_token`.

    Args:
        embedding_fn: Turns ids [batch] into the cell's inputs.
        start_tokens: The first ids, int64 [batch].
    """

    embedding_fn: Callable[[Variable], Any]

    def __init__(
        self, embedding_fn: Callable[[Variable], Any], start_tokens: Variable, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens = embedding_fn, start_tokens
        self.end_token = fill_constant([1], "int64", end_token)

    def initialize(self) -> tuple[Any, Variable]:
        finished = fill_constant_batch_size_like(self.start_tokens, [-1], "bool", False)
        return self.embedding_fn(self.start_tokens), finished

    def next_inputs(
        self, time: Variable, outputs: Any, states: Any, sample_ids: Variable
    ) -> tuple[Variable, Any, Any]:
        return equal(sample_ids, self.end_token), self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds back an id drawn from the softmax of the logits over `softmax_temperature`.

    A `seed` other than 0 fixes the draws. The other arguments are as in `GreedyEmbeddingHelper`.
    """

    def __init__(
        self,
        embedding_fn: Callable[[Variable], Any],
        start_tokens: Variable,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Variable, outputs: Any, states: Any) -> Variable:
        temperature = self.softmax_temperature
        chances = softmax(outputs if temperature is None else outputs / temperature)
        chances.stop_gradient = True
        return sampling_id(chances, seed=self.seed or 0, dtype=self.start_tokens.dtype)


class BasicDecoder(Decoder):
    """Runs a cell, and lets a helper choose ids from its outputs, after `output_fn` if given.

    Give it to `dynamic_decode`. Its outputs have the fields `cell_outputs` and `sample_ids`.

    Args:
        cell: An `RNNCell`.
        helper: A `DecodeHelper`, which also supplies each step's inputs.
    """

    cell: RNNCell
    output_fn: Callable[[Any], Any] | None

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Variable

    def __init__(
        self, cell: RNNCell, helper: DecodeHelper, output_fn: Callable[[Any], Any] | None = None
    ) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = self.output_fn(outputs) if self.output_fn else outputs
        step = {"time": time, "outputs": outputs, "states": states}
        ids = self.helper.sample(**step)
        ids.stop_gradient = True
        finished, inputs, states = self.helper.next_inputs(**step, sample_ids=ids)
        return self.OutputWrapper(outputs, ids), states, inputs, finished
