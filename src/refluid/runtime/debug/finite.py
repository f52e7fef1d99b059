"""Stops a run at the first operator that gives a NaN or an infinity."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from refluid.compiler.graph import Node
from refluid.errors import EnforceNotMet
from refluid.runtime import settings
from refluid.runtime.debug.hooks import new_tape_entries, switch_hook, tensors_in

# They only pass on a value, so the blame belongs to the operator that uses it.
_MARKERS = {
    "track",
    "detach",
    "clip_gradient",
    "gate_gradient",
    "private_copy",
    "unshare",
    "load_state",
}


class _Suspects(threading.local):
    """The operators whose gradients were not finite in this thread's backward pass, in order."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []


_suspects = _Suspects()


def check_nan_inf(on: bool) -> None:
    settings.change(hooks_may_raise=on)
    switch_hook(check_finite, on)


def check_finite(node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
    """A `Hook`. Gradients are checked as soon as they exist, so a bad one updates nothing."""
    if node.type in _MARKERS or node.body:
        return call

    def checked(*arguments: Any) -> Any:
        # On a GPU, the tape runs in a thread of its own.
        suspects = _suspects.nodes

        def watch(grads: Any, _: Any) -> None:
            if _fault_in(grads):
                suspects.append(node)

        suspects.clear()
        result = call(*arguments)
        for value, held in _named_results(node, result) + _named_updates(node, arguments):
            if fault := _fault_in(held):
                raise EnforceNotMet(f"{value.name!r} holds {fault}{_origin(suspects)}")
        for entry in new_tape_entries(result, check_finite):
            entry.register_hook(watch)
        return result

    return checked


def _named_results(node: Node, result: Any) -> list[tuple[Any, Any]]:
    return _named(node.outputs, result if len(node.outputs) > 1 else [result])


def _named_updates(node: Node, arguments: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    return [pair for pair in _named(node.inputs, arguments) if pair[0] in node.updates]


def _named(slots: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    for slot, held in zip(slots, values):
        pairs += zip(slot, held) if isinstance(slot, list) else [(slot, held)]
    return [(value, held) for value, held in pairs if value]


def _fault_in(held: Any) -> str | None:
    for tensor in tensors_in(held):
        values: Tensor = tensor._values() if tensor.is_sparse else tensor
        if not values.isfinite().all():
            return "NaN" if values.isnan().any() else "Inf"
    return None


def _origin(suspects: list[Node]) -> str:
    source = suspects[0].source if suspects else None
    return f", from the gradient of the {source.type} at {source.origin}" if source else ""
