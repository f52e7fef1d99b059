"""Opens a block for layers to add to, and hands it to the operator that will run it."""

from typing import Any

from paddle._src.fluid.framework import Block, Program, Variable
from paddle._src.fluid.layers.arguments import check_type
from refluid.ir import VarType


class BlockGuard:
    """Inside `with`, layers go into a new block of `main_program`.

    The block is left again whatever happens.
    """

    def __init__(self, main_program: Program) -> None:
        check_type("BlockGuard", "main_program", main_program, Program)
        self.main_program = main_program

    def __enter__(self) -> Block:
        return self.main_program._create_block()

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        self.main_program._rollback()


def parent_of(block: Block) -> Block:
    return block.program.block(block.parent_idx)


def outer_variables(block: Block) -> tuple[list[Variable], list[Variable]]:
    """Of the enclosing blocks' variables, those that a block reads first, and those it writes."""
    read: dict[str, None] = {}
    written: dict[str, None] = {}
    for op in block.ir.ops:
        read.update((name, None) for name in op.input_names if name not in written)
        written.update(dict.fromkeys(op.output_names))

    def outer(names: dict[str, None]) -> list[Variable]:
        return [block._var_recursive(name) for name in names if name not in block.vars]

    return outer(read), outer(written)


def append_owner(
    block: Block,
    op_type: str,
    inputs: dict[str, list[Variable]],
    outputs: dict[str, list[Variable]],
    scopes_slot: str,
    **attrs: Any,
) -> None:
    """Append to a block's parent the operator that runs the block."""
    parent = parent_of(block)
    scopes = {scopes_slot: [parent.create_var(type=VarType.STEP_SCOPES)]}
    op = parent.append_op(op_type, inputs, outputs | scopes, attrs | {"sub_block": block})
    # The original refuses a saved operator that lacks a slot, even an empty one.
    for slots, given in ((op.ir.inputs, inputs), (op.ir.outputs, outputs)):
        slots.update((slot, []) for slot, variables in given.items() if not variables)
