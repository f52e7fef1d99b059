"""The loop that drives any decoder."""

from contextlib import suppress
from typing import Any

from paddle._src.fluid.framework import Variable, default_main_program, unique_name
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.layers.control_flow import array_write, increment, tensor_array_to_tensor
from paddle._src.fluid.layers.control_flow.loops import While, assign_together
from paddle._src.fluid.layers.math.logic import less_equal, logical_and, logical_not, logical_or
from paddle._src.fluid.layers.math.reductions import reduce_all
from paddle._src.fluid.layers.rnn.cells import choose_rows, swap_batch_and_time
from paddle._src.fluid.layers.tensor.creation import assign, cast, fill_constant, zeros_like
from paddle._src.fluid.layers.utils import flatten, map_structure
from refluid.ir import VarType


class Decoder:
    """What `dynamic_decode` asks of a decoder. Inputs, states and outputs are nests."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Variable]:
        """The first inputs, the first states, and which sequences are finished already."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """This step's outputs, the next states, the next inputs, and which are finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def finalize(
        self, outputs: Any, final_states: Any, sequence_lengths: Variable
    ) -> tuple[Any, Any]:
        """The results, from the outputs of all steps and the last states. It may be left out."""
        raise NotImplementedError(f"{type(self).__name__} does not define finalize")


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run a decoder until every sequence is finished.

    Args:
        decoder: A `Decoder`, such as a `BeamSearchDecoder`.
        inits: What its `initialize` takes, usually the cell's first states.
        max_step_num: Stop after `max_step_num + 1` steps at the latest.
        output_time_major: Outputs are [steps, batch, ...], and not [batch, steps, ...].
        impute_finished: The states of a finished sequence stay as they are.
        is_test: The loop needs no gradient.
        return_length: Also return the length of each sequence.
        kwargs: Passed to the decoder's `step`.

    Returns:
        The outputs, the last states and, if asked, the lengths.
    """
    require_static("dynamic_decode")
    outer = default_main_program().current_block()
    *first, first_finished = decoder.initialize(inits)
    finished = assign(first_finished)
    # In 1.8.5's test mode, a state that starts as the flags goes on being the loop's own flags.
    inputs, states = map_structure(
        lambda var: finished if is_test and var is first_finished else assign(var), first
    )
    time = fill_constant([1], "int64", 0)
    limit = None if max_step_num is None else fill_constant([1], "int64", max_step_num)
    lengths = cast(zeros_like(finished), "int64")
    finished.stop_gradient = lengths.stop_gradient = True

    def record(output: Variable) -> Variable:
        name = unique_name.generate("decoded")
        steps = outer.create_var(VarType.LOD_TENSOR_ARRAY, name, dtype=output.dtype)
        return array_write(output, time, steps)

    running = logical_not(reduce_all(finished))
    with While(running, is_test).block():
        # The decoder may edit the lists and dicts that it gets.
        given = map_structure(lambda var: var, [inputs, states])
        outputs, next_states, next_inputs, just_finished = decoder.step(time, *given, **kwargs)
        if impute_finished:
            next_states = map_structure(lambda *both: _frozen(finished, *both), states, next_states)
        records = map_structure(record, outputs)
        next_lengths = lengths + cast(logical_not(finished), "int64")
        assign_together(
            flatten([next_inputs, next_states, next_lengths, logical_or(just_finished, finished)]),
            flatten([inputs, states, lengths, finished]),
        )
        increment(time)
        unfinished = logical_not(reduce_all(finished))
        assign(logical_and(unfinished, less_equal(time, limit)) if limit else unfinished, running)

    outputs = map_structure(lambda each: tensor_array_to_tensor(each, 0, None, True)[0], records)
    with suppress(NotImplementedError):
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_structure(swap_batch_and_time, outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


def _frozen(finished: Variable, old: Variable, new: Variable) -> Variable:
    if old.dtype is VarType.BOOL:
        return cast(_frozen(finished, cast(old, "int32"), cast(new, "int32")), "bool")
    return choose_rows(cast(finished, old.dtype), old, new)
