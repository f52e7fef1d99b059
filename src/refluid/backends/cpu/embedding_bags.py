"""All the slots of a click model in one launch, and all their gradients in another."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    NativeRoutine,
    even_spans,
    launch,
    threads_for,
)
from refluid.core.dispatch import first_order, needs_grad
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.ops.nn.embedding_bags import Bag, embedding_bags, embedding_bags_grad, result_lod

_FORWARD = NativeRoutine("embedding_bags.forward")
_BACKWARD = NativeRoutine("embedding_bags.backward")
_POOLING = {None: 0, "SUM": 0, "AVERAGE": 1, "SQRT": 2}
_WORK_PER_ID = 256  # in multiply-adds of a matmul: its row is seldom in the cache
_ID_BYTES = 8


class _Batch(NamedTuple):
    """Slots that have been checked to give the same number of rows."""

    rows: int
    columns: int
    # For each slot: the first arguments of the routines, its number of ids, and its first column.
    slots: list[tuple[tuple[int, int, int, int, int], int, int]]
    alive: list[Any]

    def spans(self) -> list[tuple[int, int]]:
        work = sum(count for _, count, _ in self.slots) * _WORK_PER_ID
        return even_spans(self.rows, threads_for(work))


def _batch(tables: Sequence[Tensor], ids: Sequence[Ragged], bags: Sequence[Bag]) -> _Batch | None:
    widths = [table.shape[1] for table in tables]
    slots, alive, counts, column = [], [ids], set(), 0
    for (rows, lod), bag in zip(ids, bags):
        if not (rows.is_cpu and rows.dtype is torch.int64 and rows.is_contiguous()):
            alive.append(rows := rows.to("cpu", torch.int64).contiguous())
        count, offsets, width = rows.numel(), 0, widths[bag.table]
        if not bag.pooltype:
            counts.add(count)
        elif lod and lod[-1].total == count:
            counts.add(lod[-1].count)
            offsets = lod[-1].address
        else:
            return None
        leading = rows.data_ptr(), offsets, width, bag.padding_idx, _POOLING[bag.pooltype]
        slots.append((leading, count, column))
        column += width
    return _Batch(counts.pop(), column, slots, alive) if len(counts) == 1 else None


@embedding_bags.kernel(
    "cpu",
    torch.float32,
    exempt=["Ids"],
    when=lambda tables, ids, **_: all(map(Tensor.is_contiguous, tables)),
)
def _embedding_bags(
    tables: list[Tensor],
    ids: list[Ragged],
    *,
    bags: Sequence[Bag],
    sparse: Sequence[bool],
    row_shape: Sequence[int],
) -> Any:
    """It declines what is wrong, which the reference explains."""
    if not (batch := _batch(tables, ids, bags)):
        return NotImplemented
    out, refused = torch.empty(batch.rows, *row_shape), array("q", [0])
    sources = [(table.data_ptr(), table.shape[0]) for table in tables]
    start, flag = out.data_ptr(), refused.buffer_info()[0]
    trailing = [
        (start + column * FLOAT_BYTES, batch.columns, *sources[bag.table], bag.pad_value, flag)
        for (_, _, column), bag in zip(batch.slots, bags)
    ]
    launch(_chains(_FORWARD, batch, trailing))
    if refused[0]:
        return NotImplemented
    if needs_grad(*tables):
        out = _Recorded.apply([out], batch, bags, sparse, *tables)
    return Ragged(out, result_lod(ids, bags))


@embedding_bags_grad.kernel(
    "cpu", torch.float32, exempt=["W", "Ids"], when=lambda grad, *_, **__: not needs_grad(grad)
)
def _embedding_bags_grad(
    grad: Tensor, tables: list[Tensor], ids: list[Ragged], *, bags: Sequence[Bag]
) -> Any:
    batch = _batch(tables, ids, bags)
    if not batch or grad.numel() != batch.rows * batch.columns:
        return NotImplemented
    return _gradients(grad, [table.shape for table in tables], batch, bags)


def _gradients(
    grad: Tensor, shapes: Sequence[Sequence[int]], batch: _Batch, bags: Sequence[Bag]
) -> list[SparseRows]:
    grad, counts, starts = grad.contiguous(), [0] * len(shapes), []
    for (_, count, _), bag in zip(batch.slots, bags):
        starts.append(counts[bag.table])
        counts[bag.table] += count
    grads = [
        SparseRows(torch.empty(count, dtype=torch.int64), torch.empty(count, width), height)
        for count, (height, width) in zip(counts, shapes)
    ]
    given, trailing = grad.data_ptr(), []
    for (_, _, column), bag, start in zip(batch.slots, bags, starts):
        ids, values, _ = grads[bag.table]
        rows = values.data_ptr() + start * shapes[bag.table][1] * FLOAT_BYTES
        own = given + column * FLOAT_BYTES, batch.columns, ids.data_ptr() + start * _ID_BYTES, rows
        trailing.append(own)
    launch(_chains(_BACKWARD, batch, trailing))
    return grads


def _chains(routine: NativeRoutine, batch: _Batch, trailing: Sequence[Any]) -> list[bytes]:
    pairs = list(zip(batch.slots, trailing))
    return [
        b"".join([routine.call(*slot[0], *span, *rest) for slot, rest in pairs])
        for span in batch.spans()
    ]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        out: list[Tensor],
        batch: _Batch,
        bags: Sequence[Bag],
        sparse: Sequence[bool],
        *tables: Tensor,
    ) -> Tensor:
        ctx.batch, ctx.bags, ctx.shapes = batch, bags, [table.shape for table in tables]
        ctx.sparse = [rows and table.is_leaf for rows, table in zip(sparse, tables)]
        return out[0]

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = _gradients(grad, ctx.shapes, ctx.batch, ctx.bags)
        found = zip(grads, ctx.sparse, ctx.needs_input_grad[4:])
        taped = [_for_tape(grad, sparse) if needed else None for grad, sparse, needed in found]
        return None, None, None, None, *taped


def _for_tape(grad: SparseRows, sparse: bool) -> Tensor:
    return torch.ops.aten.embedding_backward.default(
        grad.values, grad.ids, grad.height, -1, False, sparse
    )
