"""Layers by which the workers of a job exchange tensors. 1.8.5 gave them private names.

Every exchange has ended when its operator has, so rings and streams make no difference.
"""

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit

__all__ = [
    "_allreduce",
    "_broadcast",
    "_c_allgather",
    "_c_allreduce",
    "_c_broadcast",
    "_c_reducescatter",
    "_c_sync_calc_stream",
    "_c_sync_comm_stream",
]


def _c_allreduce(
    x: Variable,
    out: Variable | None = None,
    reduce_type: str = "sum",
    ring_id: int = 0,
    use_calc_stream: bool = False,
) -> Variable:
    """The "sum", "prod", "max" or "min" of all workers' tensors. Only the sum has a gradient."""
    if reduce_type not in ("sum", "prod", "max", "min"):
        raise TypeError(f"reduce_type is sum, prod, max or min, not {reduce_type!r}")
    into = {} if out is None else {"Out": out}
    return emit(f"c_allreduce_{reduce_type}", X=x, ring_id=ring_id, **into)


def _allreduce(
    x: Variable, out: Variable | None = None, reduce_type: str = "sum", sync_mode: bool = False
) -> Variable:
    """`_c_allreduce`, without a gradient."""
    result = _c_allreduce(x, out, reduce_type)
    if out is None:
        result.stop_gradient = True
    return result


def _c_broadcast(
    x: Variable, root: int = 0, ring_id: int = 0, use_calc_stream: bool = False
) -> Variable:
    """Overwrite `x` with its value in the worker `root`."""
    return emit("c_broadcast", X=x, Out=x, root=root, ring_id=ring_id)


def _broadcast(x: Variable, root: int, sync_mode: bool = False) -> Variable:
    """The earlier name of `_c_broadcast`."""
    return _c_broadcast(x, root)


def _c_allgather(
    x: Variable, nranks: int, ring_id: int = 0, use_calc_stream: bool = False
) -> Variable:
    """All workers' tensors, joined along the first axis in the order of their ranks."""
    return emit("c_allgather", X=x, nranks=nranks, ring_id=ring_id)


def _c_reducescatter(
    x: Variable, nranks: int, ring_id: int = 0, use_calc_stream: bool = False
) -> Variable:
    """This worker's equal share, along the first axis, of the sum of all workers' tensors."""
    return emit("c_reducescatter", X=x, nranks=nranks, ring_id=ring_id)


def _c_sync_calc_stream(x: Variable) -> Variable:
    """`x`, which needs no waiting for."""
    return x


def _c_sync_comm_stream(x: Variable, ring_id: int) -> Variable:
    """`x`, which needs no waiting for."""
    return x
