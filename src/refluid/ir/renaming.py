"""Gives a variable another name."""

from refluid.ir.program import BlockDesc, ProgramDesc


def rename_in(slots: dict[str, list[str]], old: str, new: str) -> None:
    for slot, names in slots.items():
        slots[slot] = [new if name == old else name for name in names]


def rename_declaration(block: BlockDesc, old: str, new: str) -> None:
    """Rename a variable of a block, which keeps its place among the others."""
    _require_free(block, old, new)
    block.vars[old].name = new
    block.vars = {var.name: var for var in block.vars.values()}


def rename_everywhere(program: ProgramDesc, block_idx: int, old: str, new: str) -> None:
    """Rename a variable and its uses, in a block and in those inside it."""
    ops = [op for _, op in program.walk(block_idx)]
    indices = {block_idx, *(op.sub_block for op in ops if op.sub_block is not None)}
    blocks = [program.blocks[idx] for idx in indices]
    for block in blocks:
        _require_free(block, old, new)
    for block in blocks:
        if old in block.vars:
            rename_declaration(block, old, new)
    for op in ops:
        # Recurrences and the backward operator also list variables in attributes.
        lists = {name: value for name, value in op.attrs.items() if isinstance(value, list)}
        for slots in (op.inputs, op.outputs, lists):
            rename_in(slots, old, new)
        op.attrs.update(lists)
    program.bump_version()


def _require_free(block: BlockDesc, old: str, new: str) -> None:
    if new != old and new in block.vars:
        raise ValueError(f"cannot rename {old!r}: there is already a variable {new!r}")
