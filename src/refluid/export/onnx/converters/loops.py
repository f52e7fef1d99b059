"""What loops and branches are made of: counters, tensor arrays and rank tables.

An array is an ONNX sequence. A rank table is any tensor that has the table's LoD.
"""

from dataclasses import replace

from refluid.export.onnx.converters.table import converts, refuse_if
from refluid.export.onnx.sequences import Sequences, picked
from refluid.export.onnx.symbols import Symbol

_NESTED = "with steps that are sequences"


def _index(x: Symbol) -> Symbol:
    return x.cast("int64").reshape()


def _joined(array: Symbol, axis: int = 0, stack: bool = False) -> Symbol:
    """The items as one tensor, which has no rows if a loop took no turn."""
    builder = array.builder
    item = [max(size, 0) for size in array.shape[0 if stack else 1 :]]
    return builder.branch(
        array.op("SequenceLength") > 0,
        lambda: [array.op("ConcatFromSequence", axis=axis, new_axis=int(stack))],
        lambda: [builder.full(builder.integers(0, *item), 0, array.dtype)],
    )[0]


@converts()
def increment(x: Symbol, *, step: float) -> Symbol:
    return x + step


@converts()
def is_empty(x: Symbol) -> Symbol:
    return x.sizes().reduce("Min", 0, keep=True).op("Equal", 0)


@converts()
def rnn_memory_helper(x: Symbol) -> Symbol:
    return x


@converts()
def select_input(branches: list[Symbol], mask: Symbol) -> Symbol:
    refuse_if(branches[0].is_list, "on arrays")
    return branches[0].op("SequenceConstruct", *branches[1:]).op("SequenceAt", _index(mask))


@converts()
def write_to_array(x: Symbol, index: Symbol, array: Symbol) -> Symbol:
    place = _index(index)
    (others,) = x.builder.branch(
        place < array.op("SequenceLength"),
        lambda: [array.op("SequenceErase", place)],
        lambda: [array],
    )
    return others.op("SequenceInsert", x, place)


@converts()
def read_from_array(array: Symbol, index: Symbol) -> Symbol:
    return array.op("SequenceAt", _index(index))


@converts()
def lod_array_length(array: Symbol) -> Symbol:
    return array.op("SequenceLength").reshape(1)


@converts()
def tensor_array_to_tensor(
    array: Symbol, *, axis: int, use_stack: bool, used: list[bool]
) -> list[Symbol]:
    refuse_if(used[1], "where OutIndex is read")
    return [array.op("ConcatFromSequence", axis=axis, new_axis=int(use_stack))]


@converts()
def split_steps(inputs: list[Symbol], *, reverse: bool) -> list[Symbol]:
    columns = (x if x.rank > 1 else x.unsqueeze(1) for x in inputs)
    return [(x.flip(0) if reverse else x).op("SplitToSequence", keepdims=0) for x in columns]


@converts()
def stack_steps(array: Symbol, *, reverse: bool) -> Symbol:
    steps = _joined(array, stack=True)
    return steps.flip(0) if reverse else steps


@converts()
def lod_rank_table(x: Symbol, *, level: int) -> Symbol:
    return replace(x.lod[level].lengths, lod=x.lod[: level + 1])


@converts()
def max_sequence_len(table: Symbol) -> Symbol:
    return table.lod[-1].longest


@converts()
def lod_tensor_to_array(x: Symbol, table: Symbol) -> Symbol:
    refuse_if(len(x.lod) > len(table.lod), _NESTED)
    ranked = table.lod[-1]
    starts, steps = x.lod[-1].starts.take(ranked.longest_first), ranked.steps
    rows = x.take(starts.take(steps.positions) + steps.segment_ids)
    return rows.op("SplitToSequence", steps.lengths)


@converts()
def array_to_lod_tensor(array: Symbol, table: Symbol) -> Symbol:
    refuse_if(array.lod, _NESTED)
    ranked = table.lod[-1]
    places = ranked.steps.starts.take(ranked.positions) + ranked.ranks.take(ranked.segment_ids)
    return replace(_joined(array).take(places), lod=table.lod)


@converts()
def shrink_rnn_memory(x: Symbol, table: Symbol, index: Symbol) -> Symbol:
    running = (table.lod[-1].lengths > _index(index)).cast("int64").reduce("Sum", 0, keep=True)
    levels = []
    for level in x.lod:
        levels.append(Sequences(level.lengths.part(0, 0, running)))
        running = levels[-1].lengths.reduce("Sum", 0, keep=True)
    return replace(x.part(0, 0, running), lod=tuple(levels))


@converts()
def reorder_lod_tensor_by_rank(x: Symbol, table: Symbol) -> Symbol:
    return picked(x, table.lod[-1].longest_first)
