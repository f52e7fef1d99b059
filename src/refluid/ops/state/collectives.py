"""Operators by which the workers of a job exchange tensors. All must run them in one order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input
from refluid.errors import ClusterError, require
from refluid.ir import VarSpec

# Gives this process as a worker, or None if it is its job's only one. The runtime sets it.
_find_worker: Callable[[], Any] | None = None


def use_worker(find: Callable[[], Any]) -> None:
    global _find_worker
    _find_worker = find


def _exchange(x: Tensor) -> tuple[Tensor, int]:
    """Every worker's tensor along a new first axis, and the position of this worker's."""
    if _find_worker is None:
        raise ClusterError(
            "this process is in no job: start one with fleet, or with dygraph.prepare_context"
        )
    if (worker := _find_worker()) is None:
        return x[None].clone(), 0
    with worker.active_group() as group:
        shapes = group.all_gather(torch.tensor([x.numel(), x.element_size()]))
        fits = bool((shapes == shapes[0]).all())
        everyone = group.all_gather(x.cpu().contiguous()) if fits else x
    require(fits, "the workers gave tensors of different sizes or types")
    return everyone.to(x.device), group.ranks.index(worker.job.rank)


class _AllGather(torch.autograd.Function):
    """A worker's tensor gets the sum of the gradients that all workers have for it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Any:
        return _exchange(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: None) -> Tensor:
        grads, own = _AllGather.apply(grad)
        return grads[:, own].sum(0)


def _gathered(x: Tensor, nranks: int | None = None) -> tuple[Tensor, int]:
    everyone, own = _AllGather.apply(x)
    require(nranks in (None, len(everyone)), f"nranks is {nranks}, but {len(everyone)} workers run")
    return everyone, own


def _register_all_reduce(kind: str, reduce: Callable[[Tensor, int], Tensor]) -> None:
    @operator(
        "X -> Out",
        name=f"c_allreduce_{kind}",
        infer=like_input,
        no_grad=kind != "sum",
        tags={Tag.EFFECT},
    )
    def all_reduce(x: Tensor, *, ring_id: int = 0, use_calc_stream: bool = False) -> Tensor:
        return reduce(_gathered(x)[0], 0).to(x.dtype)


_register_all_reduce("sum", torch.sum)
_register_all_reduce("prod", torch.prod)
_register_all_reduce("max", torch.amax)
_register_all_reduce("min", torch.amin)


def _gathered_shape(x: VarSpec, *, nranks: int) -> VarSpec:
    return x.with_shape(x.shape[0] * nranks if x.shape[0] >= 0 else -1, *x.shape[1:])


@operator("X -> Out", infer=_gathered_shape, tags={Tag.EFFECT})
def c_allgather(
    x: Tensor, *, nranks: int, ring_id: int = 0, use_calc_stream: bool = False
) -> Tensor:
    """The rows of all workers, in the order of their ranks."""
    return _gathered(x, nranks)[0].flatten(0, 1)


def _scattered_shape(x: VarSpec, *, nranks: int) -> VarSpec:
    rows = x.shape[0]
    require(nranks > 0 and (rows < 0 or rows % nranks == 0), f"{nranks} does not divide the rows")
    return x.with_shape(rows // nranks if rows >= 0 else -1, *x.shape[1:])


@operator("X -> Out", infer=_scattered_shape, tags={Tag.EFFECT})
def c_reducescatter(
    x: Tensor, *, nranks: int = 1, ring_id: int = 0, use_calc_stream: bool = False
) -> Tensor:
    """This worker's share of the rows of the sum."""
    everyone, own = _gathered(x, nranks)
    require(len(x) % nranks == 0, f"{nranks} does not divide the rows")
    return everyone.sum(0, dtype=x.dtype).unflatten(0, (nranks, -1))[own]


@operator("X -> Out", infer=like_input, lod_from="X", no_grad=True, tags={Tag.EFFECT})
def c_broadcast(
    x: Tensor, *, root: int = 0, ring_id: int = 0, use_calc_stream: bool = False
) -> Tensor:
    """The tensor of the worker `root`."""
    everyone, _ = _gathered(x)
    require(0 <= root < len(everyone), f"root is {root}, but {len(everyone)} workers run")
    return everyone[root]
