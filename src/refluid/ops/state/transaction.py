"""Operators through which a running plan reaches its scope, given the run's transaction."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from refluid.core.error_flags import active_flags
from refluid.core.primitive import Tag, operator
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged


@operator("Transaction, State, Grad ->", no_grad=True, tags={Tag.EFFECT}, internal=True)
def save_for_rollback(
    transaction: Any,
    state: list[Tensor],
    grad: Tensor | SparseRows | None,
    *,
    if_unchecked: bool = False,
) -> None:
    """Keep what an update is about to overwrite: with a sparse `grad`, only its rows.

    With `if_unchecked`, only if the run has error flags that may turn out to be set.
    """
    if if_unchecked and not ((flags := active_flags()) and flags.checks):
        return
    whole = []
    for tensor in state:
        if isinstance(grad, SparseRows) and tensor.shape == (grad.height, *grad.values.shape[1:]):
            transaction.save_rows(tensor, grad.ids)
        else:
            whole.append(tensor)
    transaction.save(whole)


@operator("->", no_grad=True, tags={Tag.EFFECT}, internal=True)
def raise_if_flagged() -> None:
    """Keep what came of a clamped index from a file, a user's function or another process."""
    if flags := active_flags():
        flags.raise_if_set()


@operator("Transaction, X ->", no_grad=True, tags={Tag.EFFECT}, internal=True)
def store_state(transaction: Any, values: list[Ragged | None], *, names: Sequence[str]) -> None:
    """Show a user's function what the step has written so far."""
    transaction.store(dict(zip(names, values)))


@operator("Transaction, X -> Out", infer=lambda _, values: values, tags={Tag.EFFECT}, internal=True)
def load_state(
    transaction: Any,
    values: list[Ragged | None],
    *,
    names: Sequence[str],
    refreshed: Sequence[str] = (),
) -> list[Ragged]:
    """Take up what a user's function has set. The state in `refreshed` is overwritten in place."""
    for name in refreshed:
        transaction.refresh(name)
    return list(map(transaction.load, names, values))
