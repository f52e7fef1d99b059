"""The backward operator, and the markers that the compiler puts on the autograd tape for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import like_input, opaque
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec, VarType


@dataclass
class Gate:
    """Closed while one backward operator runs, to hold back the gradients that only it stops."""

    closed: bool = False


def _grads_shape(
    targets: Any, seeds: Any, sources: list[VarSpec], *, sparse: Sequence[bool]
) -> list[VarSpec]:
    kinds = (VarType.SELECTED_ROWS if rows else VarType.LOD_TENSOR for rows in sparse)
    return [replace(source, kind=kind) for source, kind in zip(sources, kinds)]


@operator(
    "Targets, Seeds, Sources -> Grads",
    infer=lambda targets, seeds, sources: sources,
    declares=False,
)
def backward(
    targets: list[Tensor],
    seeds: list[Tensor] | None,
    sources: list[Tensor] | None,
    *,
    variables: Sequence[str] = (),
    gradients: Sequence[str] = (),
    seeded: Sequence[int] = (),
    stopped: Sequence[str] = (),
    clipped: Sequence[str] = (),
    clip_min: Sequence[float] = (),
    clip_max: Sequence[float] = (),
    checkpoints: Sequence[str] = (),
) -> list[Tensor]:
    """The gradient of the targets for each source.

    The targets at the positions `seeded` are weighted by the seeds, and the others by ones. No
    gradient passes a `stopped` variable, and that of a `clipped` one is clipped as it passes.
    One that `_grad` operators follow has no sources, and pairs `variables` with their `gradients`.
    What is computed between the `checkpoints` is not kept, but computed again.
    """
    raise AssertionError("the compiler turns this into run_tape")


@operator(
    "Targets, Seeds, Sources, Gate -> Grads",
    infer=_grads_shape,
    lod_from="Sources",
    tags={Tag.PER_RUN},
    internal=True,
)
def run_tape(
    targets: list[Tensor],
    seeds: list[Tensor | None],
    sources: list[Tensor | None],
    gate: Gate | None,
    *,
    sparse: Sequence[bool],
    keep_tape: bool,
    differentiated: bool,
) -> list[Tensor | SparseRows | None]:
    """Run autograd. A source that the targets did not use, as in an untaken branch, gets zeros."""
    roots = [(t, _seed(t, seed)) for t, seed in zip(targets, seeds) if t.requires_grad]
    leaves = [source for source in sources if source is not None and source.requires_grad]
    found: dict[int, Tensor | None] = {}
    if roots and leaves:
        outputs, weights = zip(*roots)
        if gate:
            gate.closed = True
        # Given any seed, `torch.autograd.grad` imports SymPy, which delays the first step.
        grads = torch.autograd.graph._engine_run_backward(
            outputs, weights, keep_tape, differentiated, tuple(leaves), True, accumulate_grad=False
        )
        if gate:
            gate.closed = False
        found = dict(zip(map(id, leaves), grads))
    return [
        None if source is None else _gradient(source, found.get(id(source)), as_rows)
        for source, as_rows in zip(sources, sparse)
    ]


def _seed(target: Tensor, seed: Tensor | None) -> Tensor:
    if seed is None:
        return torch.ones_like(target)
    if seed.shape != target.shape:
        raise EnforceNotMet(
            f"a target of shape {list(target.shape)} got a gradient of shape {list(seed.shape)}"
        )
    return seed.to(target.dtype)


def _gradient(source: Tensor, grad: Tensor | None, as_rows: bool) -> Tensor | SparseRows:
    if grad is None and as_rows:
        no_ids = source.new_empty(0, dtype=torch.int64)
        return SparseRows(no_ids, source.new_empty(0, *source.shape[1:]), len(source))
    if grad is None:
        return torch.zeros_like(source)
    if not grad.is_sparse:
        return grad
    return (
        SparseRows(grad._indices()[0], grad._values(), len(source)) if as_rows else grad.to_dense()
    )


@operator("X -> Out", infer=like_input, lod_from="X", tags={Tag.ALIAS, Tag.PER_RUN}, internal=True)
def track(x: Tensor | None) -> Tensor | None:
    """The same numbers as a tensor of its own on the tape, whose gradient can be asked for."""
    if x is None or not x.is_floating_point():
        return x
    # `.data` has its own version counter, so a later update of the parameter is not an error.
    return x.view_as(x) if x.requires_grad else x.data.requires_grad_()


track.vjp(lambda grad: grad)


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, old: Tensor, new: Tensor) -> Tensor:
        return new.view_as(new)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad


@operator("Old, New -> Out", infer=lambda old, new: new, lod_from="New", internal=True)
def tie_gradients(old: Tensor | None, new: Tensor) -> Tensor:
    """A parameter's new value, whose gradient also counts as the parameter's own."""
    if old is None or not old.requires_grad or old.shape != new.shape:
        return new
    return _Tie.apply(old, new)


@operator("X -> Out", infer=like_input, lod_from="X", no_grad=True, tags={Tag.ALIAS}, internal=True)
def detach(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.detach()


@operator("X -> Out", infer=like_input, lod_from="X", tags={Tag.ALIAS}, internal=True)
def clip_gradient(x: Tensor | None, *, low: float, high: float) -> Tensor | None:
    if x is not None and x.requires_grad:
        x = x.view_as(x)
        x.register_hook(lambda grad: grad.clamp(low, high))
    return x


@operator("-> Out", infer=opaque, tags={Tag.PER_RUN}, internal=True)
def new_gate() -> Gate:
    return Gate()


@operator("X, Gates -> Out", infer=like_input, lod_from="X", tags={Tag.ALIAS}, internal=True)
def gate_gradient(x: Tensor | None, gates: list[Gate]) -> Tensor | None:
    if x is not None and x.requires_grad:
        x = x.view_as(x)
        x.register_hook(lambda g: torch.zeros_like(g) if any(v.closed for v in gates) else g)
    return x


@operator("X -> Out", infer=lambda *, specs: specs, tags={Tag.PER_RUN}, internal=True)
def recompute(inputs: list[Ragged], *, segment: Any, specs: Any) -> list[Ragged]:
    """Run a part of the plan that saves nothing on the tape, and runs again for its gradient."""
    return segment(inputs)
