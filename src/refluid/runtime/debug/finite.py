"""Stops a run at the first operator that gives a NaN or an infinity."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from refluid.compiler.graph import Node
from refluid.errors import EnforceNotMet
from refluid.runtime import settings
from refluid.runtime.debug.hooks import new_grad_fns, switch_hook, tensors_in

# They only pass on a value, so the error names the operator that uses it.
_PASS_THROUGH_OPS = {
    "track",
    "detach",
    "clip_gradient",
    "gate_gradient",
    "private_copy",
    "unshare",
    "load_state",
}


class _NonFiniteGrads(threading.local):
    """The operators whose gradients were not finite in this thread's backward pass, in order."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []


_non_finite_grads = _NonFiniteGrads()


def check_nan_inf(on: bool) -> None:
    settings.change(hooks_may_raise=on)
    switch_hook(check_finite, on)


def check_finite(node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
    """A `Hook`. Gradients are checked as soon as they exist, so a bad one updates nothing."""
    if node.type in _PASS_THROUGH_OPS or node.body:
        return call

    def checked(*arguments: Any) -> Any:
        # On a GPU, the tape runs in a thread of its own.
        bad_nodes = _non_finite_grads.nodes

        def watch(grads: Any, _: Any) -> None:
            if _non_finite_kind(grads):
                bad_nodes.append(node)

        bad_nodes.clear()
        result = call(*arguments)
        for value, data in _named_results(node, result) + _named_updates(node, arguments):
            if kind := _non_finite_kind(data):
                raise EnforceNotMet(f"{value.name!r} holds {kind}{_origin(bad_nodes)}")
        for entry in new_grad_fns(result, check_finite):
            entry.register_hook(watch)
        return result

    return checked


def _named_results(node: Node, result: Any) -> list[tuple[Any, Any]]:
    return _named(node.outputs, result if len(node.outputs) > 1 else [result])


def _named_updates(node: Node, arguments: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    return [pair for pair in _named(node.inputs, arguments) if pair[0] in node.updates]


def _named(slots: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    for slot, data in zip(slots, values):
        pairs += zip(slot, data) if isinstance(slot, list) else [(slot, data)]
    return [(value, data) for value, data in pairs if value]


def _non_finite_kind(data: Any) -> str | None:
    for tensor in tensors_in(data):
        values: Tensor = tensor._values() if tensor.is_sparse else tensor
        if not values.isfinite().all():
            return "NaN" if values.isnan().any() else "Inf"
    return None


def _origin(bad_nodes: list[Node]) -> str:
    source = bad_nodes[0].source if bad_nodes else None
    return f", from the gradient of the {source.type} at {source.origin}" if source else ""
