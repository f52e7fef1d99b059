"""Shows a program as pseudo-code or as a Graphviz graph."""

import re
from collections.abc import Sequence
from pathlib import Path

from paddle._src.fluid.framework import Block, Operator, Program
from paddle._src.fluid.framework.op_proto import OpProtoHolder
from refluid.formats.dot import label_text
from refluid.formats.paths import StrPath


def pprint_program_codes(program_desc: Program) -> str:
    """The text of each block, without what belongs to gradients."""
    return "\n".join(map(pprint_block_codes, program_desc.blocks))


def pprint_block_codes(block_desc: Block, show_backward: bool = False) -> str:
    """A line for each variable of a block, and one for each operator."""

    def is_shown(*names: str) -> bool:
        return show_backward or not any("@GRAD" in name for name in names)

    lines = [f"// block-{block_desc.idx}  parent-{block_desc.parent_idx}", "// variables"]
    lines += (f"{name}: {var.spec}" for name, var in block_desc.vars.items() if is_shown(name))
    lines += ("", "// operators")
    lines += (
        _call(op) for op in block_desc.ops if is_shown(*op.input_arg_names, *op.output_arg_names)
    )
    return "\n".join([*lines, ""])


def _call(op: Operator) -> str:
    inputs = [f"{slot}={' '.join(op.input(slot))}" for slot in op.input_names if op.input(slot)]
    names = sorted(set(op.attr_names) - OpProtoHolder.generated_op_attr_names())
    attrs = [f"{name}={op.ir.attrs.get(name)!r:.80}" for name in names]
    return f"{', '.join(op.output_arg_names)} = {op.type}({', '.join(inputs + attrs)})"


def draw_block_graphviz(
    block: Block, highlights: Sequence[str] | None = None, path: StrPath = "./temp.dot"
) -> None:
    """Write a block's graph in the DOT language. Names that match one of `highlights` are red."""

    def node(key: str, label: str, shape: str) -> str:
        color = "red" if any(re.match(each, label) for each in highlights or ()) else "black"
        return f'  {key} [label="{label_text(label)}", shape={shape}, color={color}];'

    used = (name for op in block.ops for name in (*op.input_arg_names, *op.output_arg_names))
    keys = {name: f"var_{index}" for index, name in enumerate(dict.fromkeys([*block.vars, *used]))}
    lines = [node(key, name, "ellipse") for name, key in keys.items()]
    for index, op in enumerate(block.ops):
        lines.append(node(f"op_{index}", op.type, "box"))
        lines += (f"  {keys[name]} -> op_{index};" for name in op.input_arg_names)
        lines += (f"  op_{index} -> {keys[name]};" for name in op.output_arg_names)
    Path(path).write_text("\n".join(["digraph G {", *lines, "}", ""]), encoding="utf-8")
