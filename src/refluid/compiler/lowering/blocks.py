"""Lowers the operators that own a block to nodes with bodies."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from refluid.compiler.graph import make_node
from refluid.ir import OpDesc, VarDesc, VarSpec, VarType
from refluid.ops.control_flow.arrays import (
    array_of,
    lod_array_length,
    read_from_array,
    split_steps,
    stack_steps,
    write_to_array,
)
from refluid.ops.control_flow.blocks import increment, while_
from refluid.ops.math.elementwise import less_than
from refluid.ops.tensor.creation import fill_constant

if TYPE_CHECKING:
    from refluid.compiler.lowering.operators import Lowering


def lower_while(lowering: Lowering, op: OpDesc) -> None:
    with lowering.body(_written_outside(lowering, op), repeats=True) as body:
        # The condition is read inside, so that each iteration sees the one before.
        node = lowering.node_without_outputs(op)
        lowering.lower_block(op.attrs["sub_block"])
    node.body = body
    lowering.nodes.append(node)


def lower_conditional(lowering: Lowering, op: OpDesc) -> None:
    # One slot decides, and the other must keep nothing alive.
    deciding = "Cond" if op.attrs.get("is_scalar_condition") else "Input"
    inputs = {slot: names for slot, names in op.inputs.items() if slot not in ("Cond", "Input")}
    inputs[deciding] = op.inputs.get(deciding, [])
    node = lowering.node_without_outputs(replace(op, inputs=inputs))
    with lowering.body(_written_outside(lowering, op), repeats=False) as node.body:
        lowering.lower_block(op.attrs["sub_block"])
    lowering.nodes.append(node)


def lower_recurrent(lowering: Lowering, op: OpDesc) -> None:
    """A loop with a counter, which reads its inputs from arrays and gathers its outputs."""
    written = _written_outside(lowering, op)
    whole, block = lowering.node_without_outputs(op), op.attrs["sub_block"]
    inputs, initial_states, reverse = (
        whole["inputs"],
        whole["initial_states"] or [],
        whole.attrs["reverse"],
    )
    slices, results, ex_states, states = (
        [lowering.var(name, block) for name in names]
        for names in (
            op.inputs["inputs"],
            op.outputs.get("outputs", []),
            whole.attrs["ex_states"],
            whole.attrs["states"],
        )
    )
    if not len(initial_states) == len(ex_states) == len(states):
        raise ValueError("initial_states, ex_states and states must be equally many")
    outputs = [lowering.var(var.name) for var in results]
    sources = [lowering.write(_array_for(var)) for var in slices]
    gathered = [_array_for(var, first_axis=1) for var in outputs]
    counter = VarDesc("step", VarSpec((1,), VarType.INT64))
    running = VarDesc("running", VarSpec((1,), VarType.BOOL))

    lowering.nodes.append(make_node(split_steps, [inputs], [sources], op, reverse=reverse))
    count = lowering.add(lod_array_length, [sources[0]], replace(counter))
    first = lowering.add(fill_constant, [], counter, shape=(1,), dtype=VarType.INT64)
    lowering.add(less_than, [first, count], running)
    lowering.current.update(zip(ex_states, initial_states))
    with lowering.body([counter, running, *ex_states, *gathered, *written], repeats=True) as body:
        loop, step = make_node(while_, [lowering.read(running)], [], op), lowering.read(counter)
        for var, source in zip(slices, sources):
            lowering.add(read_from_array, [source, step], var, source=op)
        lowering.lower_block(block)
        for var, array in zip(results, gathered):
            arguments = [lowering.read(var), step, lowering.read(array)]
            lowering.add(write_to_array, arguments, array, source=op)
        lowering.current.update(zip(ex_states, [lowering.read(var) for var in states]))
        lowering.add(less_than, [lowering.add(increment, [step], counter), count], running)
    loop.body = body
    lowering.nodes.append(loop)
    for array, var in zip(gathered, outputs):
        lowering.add(stack_steps, [lowering.read(array)], var, source=op, reverse=reverse)


def _array_for(var: VarDesc, first_axis: int = 0) -> VarDesc:
    item = var.spec.with_shape(*var.spec.shape[first_axis:])
    return VarDesc(f"the steps of {var.name}", array_of(item))


def _written_outside(lowering: Lowering, op: OpDesc) -> list[VarDesc]:
    """The variables that an operator's block writes, and that outlast it."""
    if op.sub_block is None:
        raise ValueError("the attribute sub_block is missing")
    program = lowering.program
    inner = list(program.walk(op.sub_block))
    written = [
        lowering.var(name, block.idx)
        for block, each in inner
        if each.type not in ("while", "conditional_block")
        for name in each.output_names
    ]
    if lowering.in_scope and any(each.type == "py_func" for _, each in inner):
        written += lowering.rebound_state()
    return [
        var
        for var in dict.fromkeys(written)
        if var.persistable or program.find_var(var.name, lowering.block_idx) is var
    ]
