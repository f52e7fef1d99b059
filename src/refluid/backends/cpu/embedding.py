"""Rows of a table as a command, and the ids that a batch has."""

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, launch, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.ir import VarSpec, VarType
from refluid.ops.nn.embedding import lookup_table, lookup_table_v2, unique_ids

_LOOK_UP, _NUMBER_IDS = NativeRoutine("tables.look_up"), NativeRoutine("tables.number_ids")
_WORK_PER_VALUE = 4


def _has_long_ids(table: VarSpec, ids: VarSpec) -> bool:
    return ids.dtype is VarType.INT64 and table.rank == 2


@lookup_table_v2.command(when=_has_long_ids, exempt=["Ids"])
def _lookup_v2(
    recorder: Recorder, table: Ref, ids: Ref, *, padding_idx: int, skip_minus_one: bool = False
) -> Ref:
    (height, width), count = table.shape, ids.numel()
    out = recorder.empty(*ids.shape, width)
    rest = out.address, table.address, height, width, padding_idx, skip_minus_one, recorder.refused
    spans = even_spans(count, threads_for(count * width * _WORK_PER_VALUE))
    recorder.launch([_LOOK_UP.call(*span, ids.address, *rest) for span in spans])
    return out


@lookup_table.command(when=_has_long_ids, exempt=["Ids"])
def _lookup(
    recorder: Recorder, table: Ref, ids: Ref, *, padding_idx: int, skip_minus_one: bool
) -> Ref:
    if ids.shape[-1] != 1:
        return NotImplemented
    ids = ids.as_strided(ids.shape[:-1], ids.strides[:-1])
    return _lookup_v2(recorder, table, ids, padding_idx=padding_idx, skip_minus_one=skip_minus_one)


@unique_ids.kernel("cpu", torch.int64)
def _unique_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    ids, count = ids.contiguous(), ids.numel()
    bits = (2 * count).bit_length()
    slots, unique, numbers = (
        ids.new_empty(2**bits + 1),
        ids.new_empty(count, 1),
        ids.new_empty(count),
    )
    launch(
        [
            _NUMBER_IDS.call(
                address(ids), count, address(slots), bits, address(unique), address(numbers)
            )
        ]
    )
    return unique[: int(slots[-1])], numbers
