"""What loops and branches are made of: counters, tensor arrays and rank tables.

An array is an ONNX sequence. A rank table is any tensor that has the table's LoD.
"""

from dataclasses import replace

from refluid.export.onnx.converters.registry import converts, refuse_if
from refluid.export.onnx.sequences import OnnxLevel, index_select
from refluid.export.onnx.symbols import OnnxValue

_NESTED = "with steps that are sequences"


def _index(x: OnnxValue) -> OnnxValue:
    return x.cast("int64").reshape()


def _concat_array(array: OnnxValue, axis: int = 0, stack: bool = False) -> OnnxValue:
    """The items as one tensor, which has no rows if a loop ran no iteration."""
    builder = array.builder
    item = [max(size, 0) for size in array.shape[0 if stack else 1 :]]
    return builder.branch(
        array.op("SequenceLength") > 0,
        lambda: [array.op("ConcatFromSequence", axis=axis, new_axis=int(stack))],
        lambda: [builder.full(builder.integers(0, *item), 0, array.dtype)],
    )[0]


@converts()
def increment(x: OnnxValue, *, step: float) -> OnnxValue:
    return x + step


@converts()
def is_empty(x: OnnxValue) -> OnnxValue:
    return x.sizes().reduce("Min", 0, keep=True).op("Equal", 0)


@converts()
def rnn_memory_helper(x: OnnxValue) -> OnnxValue:
    return x


@converts()
def select_input(branches: list[OnnxValue], mask: OnnxValue) -> OnnxValue:
    if not branches[0].is_list:
        return branches[0].op("SequenceConstruct", *branches[1:]).op("SequenceAt", _index(mask))
    chosen = branches[0]  # A sequence cannot hold sequences.
    for position, other in enumerate(branches[1:], 1):
        if other.name != chosen.name:
            (chosen,) = mask.builder.branch(mask.op("Equal", position), [other].copy, [chosen].copy)
    return chosen


@converts()
def write_to_array(x: OnnxValue, index: OnnxValue, array: OnnxValue) -> OnnxValue:
    position = _index(index)
    (others,) = x.builder.branch(
        position < array.op("SequenceLength"),
        lambda: [array.op("SequenceErase", position)],
        lambda: [array],
    )
    return others.op("SequenceInsert", x, position)


@converts()
def read_from_array(array: OnnxValue, index: OnnxValue) -> OnnxValue:
    return array.op("SequenceAt", _index(index))


@converts()
def lod_array_length(array: OnnxValue) -> OnnxValue:
    return array.op("SequenceLength").reshape(1)


@converts()
def tensor_array_to_tensor(
    array: OnnxValue, *, axis: int, use_stack: bool, used: list[bool]
) -> list[OnnxValue]:
    refuse_if(used[1], "where OutIndex is read")
    return [array.op("ConcatFromSequence", axis=axis, new_axis=int(use_stack))]


@converts()
def split_steps(inputs: list[OnnxValue], *, reverse: bool) -> list[OnnxValue]:
    columns = (x if x.rank > 1 else x.unsqueeze(1) for x in inputs)
    return [(x.flip(0) if reverse else x).op("SplitToSequence", keepdims=0) for x in columns]


@converts()
def stack_steps(array: OnnxValue, *, reverse: bool) -> OnnxValue:
    steps = _concat_array(array, stack=True)
    return steps.flip(0) if reverse else steps


@converts()
def lod_rank_table(x: OnnxValue, *, level: int) -> OnnxValue:
    return replace(x.lod[level].lengths, lod=x.lod[: level + 1])


@converts()
def max_sequence_len(table: OnnxValue) -> OnnxValue:
    return table.lod[-1].longest


@converts()
def lod_tensor_to_array(x: OnnxValue, table: OnnxValue) -> OnnxValue:
    refuse_if(len(x.lod) > len(table.lod), _NESTED)
    ranked = table.lod[-1]
    starts, steps = x.lod[-1].starts.take(ranked.longest_first), ranked.steps
    rows = x.take(starts.take(steps.positions) + steps.segment_ids)
    return rows.op("SplitToSequence", steps.lengths)


@converts()
def array_to_lod_tensor(array: OnnxValue, table: OnnxValue) -> OnnxValue:
    refuse_if(array.lod, _NESTED)
    ranked = table.lod[-1]
    indices = ranked.steps.starts.take(ranked.positions) + ranked.ranks.take(ranked.segment_ids)
    return replace(_concat_array(array).take(indices), lod=table.lod)


@converts()
def shrink_rnn_memory(x: OnnxValue, table: OnnxValue, index: OnnxValue) -> OnnxValue:
    running = (table.lod[-1].lengths > _index(index)).cast("int64").reduce("Sum", 0, keep=True)
    levels = []
    for level in x.lod:
        levels.append(OnnxLevel(level.lengths.part(0, 0, running)))
        running = levels[-1].lengths.reduce("Sum", 0, keep=True)
    return replace(x.part(0, 0, running), lod=tuple(levels))


@converts()
def reorder_lod_tensor_by_rank(x: OnnxValue, table: OnnxValue) -> OnnxValue:
    return index_select(x, table.lod[-1].longest_first)
