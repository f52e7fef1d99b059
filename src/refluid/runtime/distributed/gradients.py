"""Adds up the gradients of a team: dense ones in buckets, and sparse ones as rows."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.sparse import SparseRows
from refluid.runtime.distributed.rendezvous import Team

Gradients = Mapping[str, Tensor | SparseRows]
BUCKET_BYTES = 16 << 20
_ID_BYTES = 8


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    sparse: bool


class Bucket:
    """Dense gradients of one type, side by side in a buffer that every step uses again."""

    def __init__(self, entries: Sequence[Entry], device: torch.device) -> None:
        sizes = [math.prod(entry.shape) for entry in entries]
        self.flat = torch.empty(sum(sizes), dtype=entries[0].dtype, device=device)
        parts = zip(entries, self.flat.split(sizes))
        self.views = {entry.name: part.view(entry.shape) for entry, part in parts}

    def fill(self, gradients: Gradients, scale: float) -> None:
        for name, view in self.views.items():
            gradient = gradients[name]
            assert isinstance(gradient, Tensor)
            torch.mul(gradient.detach(), scale, out=view)


class Layout:
    """How one program's gradients travel. Workers whose `fingerprint`s agree can add them."""

    def __init__(self, entries: tuple[Entry, ...], device: torch.device) -> None:
        self.fingerprint = zlib.crc32(repr((entries, device.type)).encode())
        self._device = device
        self._sparse = [entry for entry in entries if entry.sparse]
        dense = [entry for entry in entries if not entry.sparse]
        self._buckets = [Bucket(each, device) for each in _in_buckets(dense)]

    def packed_rows(self, gradients: Gradients) -> list[Tensor]:
        """The sparse gradients as pieces of one message: row counts, then ids and values."""
        tables = [each for each in gradients.values() if isinstance(each, SparseRows)]
        if not tables:
            return []
        pieces = [torch.tensor([len(table.ids) for table in tables], device=self._device)]
        pieces += (piece.detach() for table in tables for piece in (table.ids, table.values))
        return [piece.contiguous().view(-1).view(torch.uint8) for piece in pieces]

    def summed(
        self, team: Team, gradients: Gradients, rows: list[Tensor], longest: int, scale: float
    ) -> Gradients:
        """The team's sum times `scale`. `longest` is the largest of its `message_size`s.

        The dense results are overwritten by the next step.
        """
        total: dict[str, Tensor | SparseRows] = {}
        sums = []
        for bucket in self._buckets:
            bucket.fill(gradients, scale)
            sums.append(team.start_sum(bucket.flat))
            total.update(bucket.views)
        if rows:
            message, start = rows[0].new_zeros(longest), 0
            for piece in rows:
                message[start : start + len(piece)] = piece
                start += _aligned(len(piece))
            shares = zip(*map(self._unpacked, team.gather(message)))
            for entry, share in zip(self._sparse, shares):
                ids, values = map(torch.cat, zip(*share))
                total[entry.name] = SparseRows(ids, values.mul_(scale), entry.shape[0])
        for each in sums:
            each.wait()
        return total

    def _unpacked(self, message: Tensor) -> list[tuple[Tensor, Tensor]]:
        start = 0

        def take(dtype: torch.dtype, *shape: int) -> Tensor:
            nonlocal start
            size = math.prod(shape) * dtype.itemsize
            piece, start = message[start : start + size], start + _aligned(size)
            return piece.view(dtype).view(shape)

        counts = take(torch.int64, len(self._sparse)).tolist()
        return [
            (take(torch.int64, count), take(entry.dtype, count, *entry.shape[1:]))
            for entry, count in zip(self._sparse, counts)
        ]


def entries_of(gradients: Gradients) -> tuple[Entry, ...]:
    return tuple(
        Entry(name, (each.height, *each.values.shape[1:]), each.values.dtype, True)
        if isinstance(each, SparseRows)
        else Entry(name, each.shape, each.dtype, False)
        for name, each in gradients.items()
    )


def message_size(rows: Sequence[Tensor]) -> int:
    return sum(_aligned(len(piece)) for piece in rows)


def _aligned(size: int) -> int:
    return -(-size // _ID_BYTES) * _ID_BYTES


def _in_buckets(entries: Sequence[Entry]) -> list[list[Entry]]:
    buckets: list[list[Entry]] = []
    room = 0
    for entry in sorted(entries, key=lambda entry: str(entry.dtype)):
        size = math.prod(entry.shape) * entry.dtype.itemsize
        if not buckets or size > room or entry.dtype != buckets[-1][0].dtype:
            buckets.append([])
            room = BUCKET_BYTES
        buckets[-1].append(entry)
        room -= size
    return buckets
