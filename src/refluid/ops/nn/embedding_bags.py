"""Looks up many slots of ids, pools each slot's sequences, and puts the results side by side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.sparse import SparseRows
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, PartFailed
from refluid.ir import Level, LoD, OpDesc, VarSpec, VarType
from refluid.ops.nn.embedding import embedding
from refluid.ops.state.storage import to_dense


@dataclass(frozen=True)
class Bag:
    """How one slot of ids is looked up. Without a `pooltype`, each id gives a row."""

    table: int  # its position among the tables
    padding_idx: int
    pooltype: Literal["SUM", "AVERAGE", "SQRT"] | None
    pad_value: float
    # The operators to name when the slot is wrong.
    lookup: OpDesc | None = field(repr=False, compare=False)
    pooling: OpDesc | None = field(repr=False, compare=False)


def _bags_shape(tables: list[VarSpec], ids: list[VarSpec], *, row_shape: Sequence[int]) -> VarSpec:
    return tables[0].with_shape(-1, *row_shape)


@operator("W, Ids -> Out", infer=_bags_shape, no_grad=["Ids"], tags={Tag.FRESH}, internal=True)
def embedding_bags(
    tables: list[Tensor],
    ids: list[Ragged],
    *,
    bags: Sequence[Bag],
    sparse: Sequence[bool],
    row_shape: Sequence[int],
) -> Ragged:
    """Each slot holds one id a row. `sparse` says which tables get a row-sparse gradient."""
    ids = _checked_ids(tables, ids, bags)
    levels, results = _checked_levels(ids, bags), []
    for run in _runs(tables, ids, levels, bags):
        pieces = run.ids.split([size for _, size in run.tables])
        found = [
            embedding(tables[table], piece, is_sparse=sparse[table])
            for (table, _), piece in zip(run.tables, pieces)
        ]
        results.append(run.pooled(_joined(found)))
    return Ragged(_joined(results, 1).view(levels[0].count, *row_shape), result_lod(ids, bags))


def result_lod(ids: Sequence[Ragged], bags: Sequence[Bag]) -> LoD:
    return ids[0].lod.outer if bags[0].pooltype else ids[0].lod


def _grads_shape(grad: VarSpec, tables: list[VarSpec]) -> list[VarSpec]:
    return [replace(table, kind=VarType.SELECTED_ROWS) for table in tables]


@operator(
    "Grad, W, Ids -> Out", infer=_grads_shape, shape_only=["W"], no_grad=["W", "Ids"], internal=True
)
def embedding_bags_grad(
    grad: Tensor, tables: list[Tensor], ids: list[Ragged], *, bags: Sequence[Bag]
) -> list[SparseRows]:
    """Each table's gradient, with a row for each id, in the order of the slots."""
    if not grad.is_cpu:  # The forward pass may only have flagged a bad one.
        ids = _checked_ids(tables, ids, bags)
    runs = list(_runs(tables, ids, list(map(_level, ids, bags)), bags))
    pieces: list[list[tuple[Tensor, Tensor]]] = [[] for _ in tables]
    for run, part in zip(runs, grad.flatten(1).split([run.columns for run in runs], 1)):
        cuts = [size for _, size in run.tables]
        for (table, _), *piece in zip(
            run.tables, run.ids.split(cuts), run.spread(part).split(cuts)
        ):
            pieces[table].append((piece[0], piece[1]))
    return [
        SparseRows(_joined([ids for ids, _ in own]), _joined([rows for _, rows in own]), len(table))
        for table, own in zip(tables, pieces)
    ]


@embedding_bags.vjp
def _embedding_bags_vjp(
    grad: Any, tables: Any, ids: Any, *, bags: Sequence[Bag], sparse: Sequence[bool]
) -> Any:
    grads = bind(embedding_bags_grad, grad, tables, ids, bags=bags)
    return [each if rows else bind(to_dense, each) for each, rows in zip(grads, sparse)], None


def _level(slot: Ragged, bag: Bag) -> Level:
    return slot.sequences if bag.pooltype else Level(np.arange(len(slot.rows) + 1))


@contextmanager
def _blamed_on(source: OpDesc | None, **positions: int) -> Iterator[None]:
    try:
        yield
    except EnforceNotMet as error:
        raise PartFailed(str(error), source, positions) from None


def _checked_ids(tables: Sequence[Tensor], ids: list[Ragged], bags: Sequence[Bag]) -> list[Ragged]:
    checked = []
    for index, ((rows, lod), bag) in enumerate(zip(ids, bags)):
        with _blamed_on(bag.lookup, W=bag.table, Ids=index):
            rows = checked_indices("id", rows, len(tables[bag.table]), source=bag.lookup)
        checked.append(Ragged(rows, lod))
    return checked


def _checked_levels(ids: Sequence[Ragged], bags: Sequence[Bag]) -> list[Level]:
    levels = []
    for index, (slot, bag) in enumerate(zip(ids, bags)):
        with _blamed_on(bag.pooling, Ids=index):
            levels.append(_level(slot, bag))
        if (count := levels[-1].count) != levels[0].count:
            raise EnforceNotMet(f"input {index} has {count} rows, and the first {levels[0].count}")
    return levels


class _Run:
    """Neighboring slots of one width, whose bags are the rows of one matrix, sample by sample."""

    def __init__(self, width: int, slots: Sequence[tuple[Ragged, Level, Bag]]) -> None:
        ids, self._levels, self._bags = zip(*slots)
        self._width, self._count, self.columns = width, slots[0][1].count, width * len(slots)
        alike = len({each.rows.shape[1:] for each in ids}) == 1
        self.ids = _joined([each.rows if alike else each.rows.flatten() for each in ids]).flatten()
        self.ids = self.ids.long()
        self.tables = [
            (table, sum(level.total for _, level, _ in group))
            for table, group in groupby(slots, lambda slot: slot[2].table)
        ]
        owners = [level.segment_ids * len(slots) + at for at, level in enumerate(self._levels)]
        self._owners = self._sent(np.concatenate(owners))
        self._lengths = np.stack([level.lengths for level in self._levels], 1)

    def pooled(self, rows: Tensor) -> Tensor:
        sums = rows.new_zeros(self._lengths.size, self._width)
        sums = self._scaled(sums.index_add_(0, self._owners, self._unpadded(rows)))
        pads = np.where(self._lengths, 0.0, [bag.pad_value for bag in self._bags])
        if pads.any():
            sums = sums + self._sent(pads.reshape(-1, 1)).to(sums.dtype)
        return sums.view(self._count, self.columns)

    def spread(self, grad: Tensor) -> Tensor:
        """The gradient of `pooled`."""
        grad = self._scaled(grad.reshape(self._lengths.size, self._width))
        return self._unpadded(grad.index_select(0, self._owners))

    def _scaled(self, sums: Tensor) -> Tensor:
        powers = [_POWERS.get(bag.pooltype, 0.0) for bag in self._bags]
        if not any(powers):
            return sums
        return sums / self._sent((self._lengths.clip(1) ** powers).reshape(-1, 1)).to(sums.dtype)

    def _unpadded(self, rows: Tensor) -> Tensor:
        padding = [bag.padding_idx for bag in self._bags]
        if set(padding) == {-1}:
            return rows
        each = self._sent(np.repeat(padding, [level.total for level in self._levels]))
        return rows.masked_fill((self.ids == each)[:, None], 0)

    def _sent(self, values: np.ndarray) -> Tensor:
        return to_device(values, self.ids.device)


# A bag's sum is divided by this power of its length.
_POWERS: dict[str | None, float] = {"AVERAGE": 1.0, "SQRT": 0.5}


def _runs(
    tables: Sequence[Tensor], ids: Sequence[Ragged], levels: Sequence[Level], bags: Sequence[Bag]
) -> Iterator[_Run]:
    for width, slots in groupby(zip(ids, levels, bags), lambda s: tables[s[2].table].shape[1]):
        yield _Run(width, list(slots))


def _joined(parts: list[Tensor], axis: int = 0) -> Tensor:
    return torch.cat(parts, axis) if parts[1:] else parts[0]
