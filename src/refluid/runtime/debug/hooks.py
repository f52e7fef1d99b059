"""What the hooks that watch operators share: switching one on, and seeing what a call made."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node as GradFn

from refluid.compiler import Hook
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.runtime import settings


def switch_hook(hook: Hook, on: bool) -> None:
    """Wrap operators in a hook from now on, or stop. Plans are then compiled afresh."""
    hooks = settings.options.hooks
    if on != (hook in hooks):
        settings.change(hooks=(*hooks, hook) if on else tuple(h for h in hooks if h != hook))


def tensors_in(result: Any) -> Iterator[Tensor]:
    """The tensors among an operator's results."""
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, SparseRows):
        yield result.values
    elif type(result) in (list, tuple):
        for item in result:
            yield from tensors_in(item)
    elif isinstance(result, Ragged):
        yield result.rows


def new_grad_fns(result: Any, watcher: object) -> Iterator[GradFn]:
    """The autograd nodes behind a result that `watcher` has not seen: those of the last call."""
    pending: list[Any] = [tensor.grad_fn for tensor in tensors_in(result)]
    while pending:
        grad_fn = pending.pop()
        if grad_fn is not None and grad_fn.next_functions and watcher not in grad_fn.metadata:
            grad_fn.metadata[watcher] = True
            pending += (earlier for earlier, _ in grad_fn.next_functions)
            yield grad_fn
