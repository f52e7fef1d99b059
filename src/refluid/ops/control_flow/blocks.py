"""Operators that own a block, and those that steer one. The compiler lowers the blocks."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.shapes import join, like_input, product
from refluid.core.transfers import to_device
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType

# A counter or a condition. The pass `keep_counters_on_host` makes plain numbers of these.
Number = Tensor | int


@operator("Condition ->", unread=["X"], no_grad=True)
def while_(condition: Number) -> bool:
    """Repeat the block for as long as the condition holds."""
    return bool(condition)


@operator("Cond, Input ->", no_grad=True)
def conditional_block(
    cond: list[Number] | None, inputs: list[Any] | None, *, is_scalar_condition: bool = False
) -> bool:
    """Run the block if a scalar condition is true, or else if no tensor that it reads is empty."""
    if is_scalar_condition:
        if not cond:
            raise EnforceNotMet("Cond is missing")
        return bool(cond[0])
    return all(x.numel() if isinstance(x, Tensor) else x is not None for x in inputs or ())


@operator(
    "Cond, New, Old -> Out",
    infer=lambda cond, new: new,
    lod_from="Old",
    no_grad=True,
    internal=True,
)
def select_if(cond: Tensor, new: Tensor, old: Tensor | None) -> Tensor | None:
    """What a branch leaves in a variable, which the scope may lack."""
    if old is None:
        return new if cond else None
    return torch.where((cond if cond.ndim == 1 else cond.reshape(1)).bool(), new, old)


@operator("inputs, initial_states -> outputs", unread=["parameters"], scratch=["step_scopes"])
def recurrent(
    inputs: list[Tensor],
    initial_states: list[Tensor] | None,
    *,
    ex_states: Sequence[str] = (),
    states: Sequence[str] = (),
    reverse: bool = False,
) -> list[Tensor]:
    """Run the block on each slice of the inputs along axis 0, and stack its results.

    The block knows a slice and a result by the name of the whole. Each step finds in `ex_states`
    what the step before left in `states`.
    """
    raise AssertionError("the compiler turns this into a loop")


@operator("X -> Out", infer=like_input, lod_from="X")
def rnn_memory_helper(x: Tensor) -> Tensor:
    """Give a step's result a name of its own."""
    return x


def _increment_shape(x: VarSpec) -> VarSpec:
    require(product(x.shape) in (1, -1), "X must hold one number")
    return x


@operator("X -> Out", infer=_increment_shape, lod_from="X")
def increment(x: Tensor, *, step: float = 1.0) -> Tensor:
    """Add `step` to one number. For an integer, the step is first cut to an integer."""
    require(x.numel() == 1, "X must hold one number")
    return x + (step if x.is_floating_point() else int(step))


@increment.on_scalars
def _increment_scalar(x: VarSpec, *, step: float) -> Callable[[int], int] | None:
    return int(step).__add__ if x.dtype is VarType.INT64 else None


def _scalar_shape(*, dtype: VarType) -> VarSpec:
    return VarSpec((1,), dtype)


@operator("X -> Out", infer=_scalar_shape, internal=True, no_grad=True)
def on_host(arguments: list[Any], *, function: Callable[..., int], dtype: VarType) -> int:
    return function(*arguments)


@operator("X -> Out", infer=_scalar_shape, internal=True, no_grad=True)
def from_host(number: int, *, dtype: VarType, device: torch.device) -> Tensor:
    return to_device(torch.full((1,), number, dtype=TORCH_DTYPES[dtype]), device)


@operator("X -> Out", infer=lambda: VarSpec((1,), VarType.BOOL), no_grad=True)
def is_empty(x: Tensor) -> Tensor:
    return x.new_full((1,), x.numel() == 0).bool()


def _position(mask: Tensor, count: int) -> int:
    position = int(mask)
    if not 0 <= position < count:
        raise EnforceNotMet(f"Mask is {position}, but there are {count} branches")
    return position


@operator(
    "X, Mask -> Out",
    infer=lambda branches: reduce(join, branches),
    declares=lambda branches: branches[0],
    no_grad=["Mask"],
)
def select_input(branches: list[Ragged], mask: Tensor) -> Ragged:
    """The input at position `mask`. The others need not have been written."""
    chosen = branches[_position(mask, len(branches))]
    require(chosen.rows is not None, "the branch that Mask selects did not run")
    return chosen


@operator(
    "X, Mask, @Out -> Out",
    infer=lambda x, mask, before: [join(each, x) for each in before],
    declares=lambda x, mask, before: before,
    no_grad=["Mask"],
)
def select_output(x: Ragged, mask: Tensor, before: list[Ragged]) -> list[Ragged]:
    """Write the output at position `mask`, and leave the others as they were."""
    position = _position(mask, len(before))
    return [*before[:position], x, *before[position + 1 :]]
