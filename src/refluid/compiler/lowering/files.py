"""Lowers load and load_combine, whose results have no inputs to take their types from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from refluid.compiler.graph import make_node
from refluid.ir import OpDesc, ProgramDesc
from refluid.ops.state.files import load_declared

if TYPE_CHECKING:
    from refluid.compiler.lowering.operators import Lowering


def lower_load(lowering: Lowering, op: OpDesc) -> None:
    node, names = lowering.node_without_outputs(op), op.outputs.get("Out", [])
    outputs = [lowering.write(lowering.var(name)) for name in names]
    read = lowering.program.cached(_names_read)
    attrs = {"declared": [v.spec for v in outputs], "typed": [name in read for name in names]}
    lowering.nodes.append(
        make_node(load_declared, [], [outputs], op, loader=node.op, settings=node.attrs, **attrs)
    )


def _names_read(program: ProgramDesc) -> set[str]:
    return {name for _, op in program.walk() for name in op.input_names}
