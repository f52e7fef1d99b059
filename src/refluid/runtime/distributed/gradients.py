"""Adds up the gradients of a process group: dense ones in buckets, and sparse ones as rows."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.sparse import SparseRows
from refluid.runtime.distributed.rendezvous import ProcessGroup

Gradients = Mapping[str, Tensor | SparseRows]
BUCKET_BYTES = 16 << 20
_ID_BYTES = 8


class GradSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    sparse: bool


class Bucket:
    """Dense gradients of one type, side by side in a buffer that every step uses again."""

    def __init__(self, specs: Sequence[GradSpec], device: torch.device) -> None:
        sizes = [math.prod(spec.shape) for spec in specs]
        self.flat = torch.empty(sum(sizes), dtype=specs[0].dtype, device=device)
        parts = zip(specs, self.flat.split(sizes))
        self.views = {spec.name: part.view(spec.shape) for spec, part in parts}

    def fill(self, gradients: Gradients, scale: float) -> None:
        for name, view in self.views.items():
            gradient = gradients[name]
            assert isinstance(gradient, Tensor)
            torch.mul(gradient.detach(), scale, out=view)


class GradReducer:
    """How one program's gradients travel. Workers whose `fingerprint`s agree can add them."""

    def __init__(self, specs: tuple[GradSpec, ...], device: torch.device) -> None:
        self.fingerprint = zlib.crc32(repr((specs, device.type)).encode())
        self._device = device
        self._sparse = [spec for spec in specs if spec.sparse]
        dense = [spec for spec in specs if not spec.sparse]
        self._buckets = [Bucket(each, device) for each in _assign_buckets(dense)]

    def pack_sparse(self, gradients: Gradients) -> list[Tensor]:
        """The sparse gradients as pieces of one message: row counts, then ids and values."""
        tables = [each for each in gradients.values() if isinstance(each, SparseRows)]
        if not tables:
            return []
        pieces = [torch.tensor([len(table.ids) for table in tables], device=self._device)]
        pieces += (piece.detach() for table in tables for piece in (table.ids, table.values))
        return [piece.contiguous().view(-1).view(torch.uint8) for piece in pieces]

    def all_reduce(
        self,
        group: ProcessGroup,
        gradients: Gradients,
        rows: list[Tensor],
        max_message_size: int,
        scale: float,
    ) -> Gradients:
        """The group's sum times `scale`. `max_message_size` is the largest of any rank.

        The dense results are overwritten by the next step.
        """
        total: dict[str, Tensor | SparseRows] = {}
        pending = []
        for bucket in self._buckets:
            bucket.fill(gradients, scale)
            pending.append(group.all_reduce_async(bucket.flat))
            total.update(bucket.views)
        if rows:
            message, start = rows[0].new_zeros(max_message_size), 0
            for piece in rows:
                message[start : start + len(piece)] = piece
                start += _aligned(len(piece))
            per_table = zip(*map(self._unpack_sparse, group.all_gather(message)))
            for spec, per_rank in zip(self._sparse, per_table):
                ids, values = map(torch.cat, zip(*per_rank))
                total[spec.name] = SparseRows(ids, values.mul_(scale), spec.shape[0])
        for each in pending:
            each.wait()
        return total

    def _unpack_sparse(self, message: Tensor) -> list[tuple[Tensor, Tensor]]:
        start = 0

        def take(dtype: torch.dtype, *shape: int) -> Tensor:
            nonlocal start
            size = math.prod(shape) * dtype.itemsize
            piece, start = message[start : start + size], start + _aligned(size)
            return piece.view(dtype).view(shape)

        counts = take(torch.int64, len(self._sparse)).tolist()
        return [
            (take(torch.int64, count), take(spec.dtype, count, *spec.shape[1:]))
            for spec, count in zip(self._sparse, counts)
        ]


def grad_specs(gradients: Gradients) -> tuple[GradSpec, ...]:
    return tuple(
        GradSpec(name, (each.height, *each.values.shape[1:]), each.values.dtype, True)
        if isinstance(each, SparseRows)
        else GradSpec(name, each.shape, each.dtype, False)
        for name, each in gradients.items()
    )


def message_size(rows: Sequence[Tensor]) -> int:
    return sum(_aligned(len(piece)) for piece in rows)


def _aligned(size: int) -> int:
    return -(-size // _ID_BYTES) * _ID_BYTES


def _assign_buckets(specs: Sequence[GradSpec]) -> list[list[GradSpec]]:
    buckets: list[list[GradSpec]] = []
    room = 0
    for spec in sorted(specs, key=lambda spec: str(spec.dtype)):
        size = math.prod(spec.shape) * spec.dtype.itemsize
        if not buckets or size > room or spec.dtype != buckets[-1][0].dtype:
            buckets.append([])
            room = BUCKET_BYTES
        buckets[-1].append(spec)
        room -= size
    return buckets
