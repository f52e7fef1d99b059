"""Runs a segment of a plan as one launch, which is recorded once for each set of shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from refluid.backends.cpu.jit.recorder import Recorder, Recording, Ref, Sizes, contiguous_strides
from refluid.core.collection import without_gc
from refluid.core.forking import usable_threads
from refluid.core.signatures import apply_rule
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import NO_LOD, LoD
from refluid.ops.state.command_buffers import Command, CommandBuffer, Segment, run_command_buffer

_MOST_RECORDINGS = 512
# The lengths of more than a few sequences seldom repeat, so their recording is kept only once they
# have. Those of very many are costly even to note.
_FEW_SEQUENCES, _MOST_SEQUENCES = 3, 256


class _LoDReadError(Exception):
    pass


class _UnreadLoD:
    """Stands for an input's LoD, which a rule may pass on or drop but not look into."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __bool__(self) -> bool:
        return True

    def _read(self, *_: object) -> NoReturn:
        raise _LoDReadError

    __getattr__ = __getitem__ = __len__ = __eq__ = __hash__ = _read


class _Call(NamedTuple):
    recording: Recording
    # The shape, strides and dtype of each tensor to allocate.
    tensors: list[tuple[Sizes, Sizes, torch.dtype]]
    # For each output: which tensor, the arguments of `as_strided` if it is a part, and the LoD.
    outputs: list[tuple[int, tuple[Sizes, Sizes, int] | None, LoD | _UnreadLoD]]


@run_command_buffer.kernel()
def _run(
    buffer: CommandBuffer, frozen: Sequence[Ragged], inputs: Sequence[Ragged], *, specs: Any
) -> Any:
    key: list[Any] = [torch.get_num_threads()]
    bases, sequences, reads_lods = [], 0, buffer.reads_lods
    for tensor, lod in inputs:
        if type(tensor) is not Tensor or tensor.requires_grad or not tensor.is_cpu:
            return NotImplemented
        key += tensor.shape, tensor.dtype, tensor.is_contiguous() or tensor.stride()
        bases.append(tensor.data_ptr())
        if lod and not reads_lods:
            key.append(None)
            continue
        for level in lod:
            key.append(level.offsets.tobytes())
            sequences = max(sequences, level.count)
    recordings, shapes = buffer.recordings, tuple(key)
    if (call := recordings.get(shapes)) is None:
        try:
            call = _record(buffer.segment, frozen, inputs if reads_lods else _unread(inputs))
        except _LoDReadError:
            buffer.reads_lods = True
            return _run(buffer, frozen, inputs, specs=specs)
        if sequences <= _MOST_SEQUENCES:
            if len(recordings) >= _MOST_RECORDINGS:
                recordings.clear()
            recordings[shapes] = (
                call if sequences <= _FEW_SEQUENCES or shapes in recordings else None
            )
    updated = buffer.segment.updated
    if call is NotImplemented or (updated and len({bases[i] for i in updated}) < len(updated)):
        return NotImplemented
    made = [torch.empty_strided(shape, steps, dtype=dtype) for shape, steps, dtype in call.tensors]
    bases += map(Tensor.data_ptr, made)
    if not call.recording.replay(bases):
        return NotImplemented
    return [
        (
            made[index].as_strided(*part) if part else made[index],
            inputs[lod.position][1] if type(lod) is _UnreadLoD else lod,
        )
        for index, part, lod in call.outputs
    ]


def _unread(inputs: Sequence[Ragged]) -> list[Any]:
    return [(x, _UnreadLoD(position) if lod else lod) for position, (x, lod) in enumerate(inputs)]


@without_gc()
def _record(segment: Segment, frozen: Sequence[Ragged], inputs: Sequence[Ragged]) -> Any:
    """A `_Call`, or NotImplemented. The operators explain what is wrong with their inputs."""
    recorder = Recorder()
    given = [recorder.block(tuple(t.shape), t.stride(), t.dtype) for t, _ in inputs]
    values = [Ragged(_frozen(recorder, value), lod) for value, lod in frozen]
    values += (Ragged(ref, lod) for ref, (_, lod) in zip(given, inputs))
    recorder.keep(frozen, [lod for _, lod in inputs])
    try:
        return _finish(recorder, given, record_segment(recorder, segment, values))
    except (EnforceNotMet, IndexError, ValueError):
        return NotImplemented


def record_segment(recorder: Recorder, segment: Segment, inputs: list[Ragged]) -> list[Ragged]:
    """Its outputs. This and `inputs` hold a `Ref` in place of each tensor."""
    known = dict(enumerate(inputs))
    for command in segment.commands:
        _record_command(recorder, segment.types, command, known)
    return [known[number] for number in segment.outputs]


def _frozen(recorder: Recorder, value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return Ref(recorder, value.data_ptr(), tuple(value.shape), value.stride(), value.dtype, value)


def _record_command(
    recorder: Recorder, types: Sequence[Any], command: Command, known: dict[int, Ragged]
) -> None:
    op, rule, inputs, outputs, attrs = command
    arguments: list[Any] = [recorder]
    read: list[Ref] = []
    for slot, given in zip(op.inputs, inputs):
        items: list[Any] = []
        for number in given if type(given) is list else (given,):
            if number is None:
                items.append(None)
                continue
            ref, lod = known[number]
            if type(ref) is Ref:
                # Rules were chosen by the types that the graph has.
                if (ref.dtype, len(ref.shape)) != types[number] or 0 in ref.shape:
                    raise Unsupported("the value is empty, or of another type")
                read.append(ref)
                if ref.strides != contiguous_strides(ref.shape):
                    ref = ref if rule.strided or slot.name in rule.frozen else ref.contiguous()
            elif types[number][1]:
                raise Unsupported("the value is not a dense tensor")
            items.append(Ragged(ref, lod) if slot.ragged else ref)
        arguments.append(items if type(given) is list else items[0])
    results = apply_rule(rule.record, arguments, attrs)
    if results is NotImplemented:
        raise Unsupported("the rule declined")
    recorder.used(read)
    for slot, numbers, result in zip(
        op.outputs, outputs, results if len(outputs) > 1 else [results]
    ):
        if numbers is None:
            continue
        numbers, result = (numbers, result) if slot.many else ([numbers], [result])
        sources = op.lod_sources(slot, inputs, len(numbers))
        for number, value, source in zip(numbers, result, sources, strict=True):
            lod = NO_LOD if source is None else known[source].lod
            known[number] = value if slot.ragged else Ragged(value, lod)


def _finish(recorder: Recorder, given: list[Ref], results: list[Ragged]) -> _Call:
    """A block that holds an output becomes a tensor. An output that views an input is copied."""
    blocks: dict[int, int] = {}
    tensors: list[tuple[Sizes, Sizes, torch.dtype]] = []
    outputs: list[Any] = []
    for ref, lod in results:
        if not recorder.locate(ref)[2]:
            ref = ref.clone(ref.is_channels_last() and not ref.is_contiguous())
        block, offset, room = recorder.locate(ref)
        size, whole = ref.dtype.itemsize, (ref.shape, ref.strides, ref.dtype)
        if block not in blocks:
            blocks[block] = len(tensors)
            dense = not offset and (ref.is_contiguous() or ref.is_channels_last())
            fills = dense and ref.numel() * size == room
            tensors.append(whole if fills else ((-(-room // size),), (1,), ref.dtype))
        is_whole = not offset and tensors[blocks[block]] == whole
        outputs.append((blocks[block], None if is_whole else (*whole[:2], offset // size), lod))
    bases = [*(recorder.locate(ref)[0] for ref in given), *blocks]
    return _Call(recorder.finish(bases, usable_threads(torch.get_num_threads())), tensors, outputs)
