"""A table in training that is looked up many times. Its rows' gradients are summed at once."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.common.packing import is_packed, memoized
from refluid.ops.nn.embedding import embedding


class _SharedTable:
    def __init__(self, table: Tensor, is_sparse: bool) -> None:
        self.values = table.detach()
        self.lookups: list[tuple[Tensor, Tensor]] = []
        # It stands for the table on the tape, and makes autograd wait for every lookup.
        self.token = _TableGradient.apply(table, self.lookups, is_sparse and table.is_leaf)


def _is_shared(table: Tensor, ids: Tensor, *, is_sparse: bool) -> bool:
    return is_packed(table) and table.requires_grad and table.ndim == 2


@embedding.kernel(when=_is_shared)
def _embedding(table: Tensor, ids: Tensor, *, is_sparse: bool) -> Tensor:
    shared = memoized(table, partial(_SharedTable, is_sparse=is_sparse), (_SharedTable, is_sparse))
    return _Lookup.apply(shared.token, shared, ids)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, table: _SharedTable, ids: Tensor) -> Tensor:
        ctx.lookups, ctx.ids = table.lookups, ids
        return torch.embedding(table.values, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, None]:
        ctx.lookups.append((ctx.ids.reshape(-1), grad.reshape(-1, grad.shape[-1])))
        return None, None, None


class _TableGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, lookups: list[Any], sparse: bool) -> Tensor:
        ctx.lookups, ctx.height, ctx.sparse = lookups, len(table), sparse
        return table.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None, None]:
        ids, grads = map(torch.cat, zip(*ctx.lookups))
        ctx.lookups.clear()
        summed = torch.ops.aten.embedding_backward(grads, ids, ctx.height, -1, False, ctx.sparse)
        return summed, None, None
