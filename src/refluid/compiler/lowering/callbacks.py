"""Lowers print and py_func, which need more than their attributes can hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from refluid.compiler.graph import make_node
from refluid.errors import Unsupported
from refluid.ir import OpDesc
from refluid.ops.control_flow.callbacks import (
    call_python,
    call_python_with_gradient,
    printers,
    show,
)
from refluid.ops.state.transaction import load_state, store_state

if TYPE_CHECKING:
    from refluid.compiler.lowering.operators import Lowering


def lower_print(lowering: Lowering, op: OpDesc) -> None:
    node = lowering.node_without_outputs(op)
    # Older programs have no output.
    (name,) = op.outputs.get("Out") or op.inputs["In"]
    attrs = printers(node["In"].name, name, node.attrs)
    lowering.add(show, node.inputs, lowering.var(name), source=op, **attrs)


def lower_py_func(lowering: Lowering, op: OpDesc) -> None:
    if not op.callbacks:
        raise Unsupported(
            "Python functions are not saved with a program: build it again from its script, "
            "and load the weights into that"
        )
    node = lowering.node_without_outputs(op)
    inputs = node["X"] or []
    transaction, written = lowering.graph.transaction, op.outputs.get("Out", [])
    stored = {var: lowering.current[var] for var in lowering.rebound_state()}
    if lowering.in_scope:
        names = [var.name for var in stored]
        lowering.nodes.append(
            make_node(store_state, [transaction, list(stored.values())], [], op, names=names)
        )
    outputs = [lowering.write(lowering.var(name)) for name in written]
    attrs: dict[str, Any] = {"forward": op.callbacks[0], "declared": [v.spec for v in outputs]}
    if op.callbacks[1:]:
        passed = [each.name not in node.attrs["backward_skip_vars"] for each in inputs + outputs]
        attrs |= {"backward": op.callbacks[1], "passed": passed}
    call = call_python_with_gradient if op.callbacks[1:] else call_python
    lowering.nodes.append(make_node(call, [inputs], [outputs], op, **attrs))
    if lowering.in_scope:
        stored = {var: value for var, value in stored.items() if var.name not in written}
        given, loaded = [transaction, list(stored.values())], list(map(lowering.write, stored))
        names = [var.name for var in stored]
        lowering.nodes.append(make_node(load_state, given, [loaded], names=names))
        lowering.keep_gradients(stored)
