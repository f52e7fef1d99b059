"""Brings the programs of 2017 and 2018 up to date as they load, so that no other code meets them.

Attributes that were added later need nothing here: each operator has their defaults.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from refluid.errors import FormatError
from refluid.formats.schema import new_message, parse_message
from refluid.ir import AttrType, BlockDesc, OpDesc, ProgramDesc, VarDesc, VarType

# Until February 2018, a variable's kind was counted from 1.
_EARLY_KINDS = dict(enumerate(range(VarType.LOD_TENSOR, VarType.READER + 1), start=1))

_TYPES = {
    "seq_expand": "sequence_expand_as",
    **{
        f"{kind}_cudnn": kind
        for axes in ("2d", "3d")
        for kind in (f"conv{axes}", f"conv{axes}_transpose", f"pool{axes}")
    },
}
_INPUTS = {
    "conditional_block": {"X": "Cond", "Params": "Input"},
    "lod_reset": {"TargetLoD": "Y"},
    "scatter": {"Ref": "X", "Index": "Ids"},
}
_ATTRIBUTES = {
    "batch_norm": {"tensor_format": "data_layout"},
    "cast": {"in_data_type": "in_dtype", "out_data_type": "out_dtype"},
    "conditional_block": {"block": "sub_block"},
    "recurrent": {"step_block": "sub_block"},
    "while": {"step_block": "sub_block"},
    **{
        op_type: {"data_type": "dtype"}
        for op_type in (
            *("fill_constant", "fill_constant_batch_size_like", "gaussian_random"),
            *("rnn_memory_helper", "uniform_random"),
        )
    },
}
# Their one output was called Y.
_ACTIVATIONS = {
    *("abs", "brelu", "ceil", "elu", "exp", "fill_zeros_like", "floor", "hard_shrink"),
    *("hard_sigmoid", "leaky_relu", "log", "logsigmoid", "pow", "reciprocal", "relu", "relu6"),
    *("round", "sigmoid", "soft_relu", "softmax", "softplus", "softshrink", "softsign", "sqrt"),
    *("square", "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu"),
}
_READERS = "batch custom double_buffer multi_pass recordio_file shuffle threaded"
# These set up the old engine. What a reader gave is fed to a loaded model instead.
_DROPPED = {
    *("create_random_data_generator", "delete_var", "get_places", "open_files"),
    *(f"create_{kind}_reader" for kind in _READERS.split()),
}


def parse_any_program(data: bytes, source: str) -> Any:
    """The ProgramDesc message in a file, which may declare its variables in an early layout."""
    try:
        return parse_message("ProgramDesc", data, source)
    except FormatError:
        # In this order: the second layout would also accept the first, without its shapes.
        for layout in ("VarDesc2017", "VarDesc2018"):
            with suppress(FormatError, KeyError, UnicodeDecodeError):
                return _with_current_variables(parse_message("EarlyProgram", data, source), layout)
        raise


def _with_current_variables(early: Any, layout: str) -> Any:
    program = new_message("ProgramDesc")
    for block in early.blocks:
        current = program.blocks.add(idx=block.idx, parent_idx=block.parent_idx, ops=block.ops)
        for var in (parse_message(layout, data, "a variable") for data in block.vars):
            fields = ("lod_tensor", "selected_rows", "tensor_array")
            described = {name: getattr(var, name) for name in fields if var.HasField(name)}
            described["type"] = _EARLY_KINDS[var.kind]
            current.vars.add(name=var.name, persistable=var.persistable, type=described)
    return program


def upgrade(program: ProgramDesc, has_version: bool) -> None:
    """Rewrite old operators in place. Files have had a version since September 2018."""
    for block in reversed(program.blocks):
        for op in block.ops:
            _rename(op)
            _retype(op, has_version)
        block.ops = [new for op in block.ops for new in _replacements(program, block, op)]


def _rename(op: OpDesc) -> None:
    op.type = _TYPES.get(op.type, op.type)
    op.inputs = _renamed(op.inputs, _INPUTS.get(op.type, {}))
    if op.type in _ACTIVATIONS:
        op.outputs = _renamed(op.outputs, {"Y": "Out"})
    names = {
        old: new
        for old, new in _ATTRIBUTES.get(op.type, {}).items()
        if new != "sub_block" or op.attr_types.get(old) == AttrType.BLOCK
    }
    op.attrs, op.attr_types = _renamed(op.attrs, names), _renamed(op.attr_types, names)


def _renamed(table: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    free = {old: new for old, new in names.items() if new not in table}
    return {free.get(name, name): value for name, value in table.items()}


def _retype(op: OpDesc, has_version: bool) -> None:
    """Tell apart the operators whose meaning changed under the same name."""
    match op.type:
        case "beam_search" if not op.inputs.get("pre_scores"):
            op.type = "beam_search_2018"
        case "beam_search_decode" if "end_id" not in op.attrs:
            op.type = "beam_search_decode_2018"
        case "sequence_expand" if not has_version and "ref_level" not in op.attrs:
            op.type = "sequence_expand_as"
        case "sequence_concat" if op.attrs.get("axis"):
            op.type = "concat"
            # Side by side, rows pair up whichever level the sequences are taken from.
            op.attrs.pop("level", None)
        case "dropout" if "is_training" in op.attrs:
            op.attrs["is_test"] = not op.attrs.pop("is_training")


def _replacements(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> list[OpDesc]:
    if op.type in _DROPPED:
        return []
    if op.type == "parallel_do" and op.sub_block is not None:
        body = program.blocks[op.sub_block]
        if body.parent_idx == block.idx:
            return _inline_block(program, body)
    if op.type == "norm" and op.inputs.get("Scale") and op.outputs.get("Out"):
        return _scaled_norm(block, op)
    return [op]


def _inline_block(program: ProgramDesc, body: BlockDesc) -> list[OpDesc]:
    """Empty a block into its parent, so that it runs once on the whole batch."""
    parent = program.blocks[body.parent_idx]
    for name, var in body.vars.items():
        parent.vars.setdefault(name, var)
    for block in program.blocks[body.idx :]:
        if block.parent_idx == body.idx:
            block.parent_idx = parent.idx
    ops, body.ops, body.vars = body.ops, [], {}
    return ops


def _scaled_norm(block: BlockDesc, op: OpDesc) -> list[OpDesc]:
    """`norm` once worked across channels, and then scaled each of them."""
    unit = f"{op.outputs['Out'][0]}@UNSCALED"
    block.vars.setdefault(unit, VarDesc(unit))
    inputs = {"X": op.inputs.get("X", [])}
    scaled = {"X": [unit], "Y": op.inputs["Scale"]}
    return [
        replace(op, inputs=inputs, outputs={"Out": [unit]}, attrs=op.attrs | {"axis": 1}),
        OpDesc("elementwise_mul", scaled, {"Out": op.outputs["Out"]}, {"axis": 1}, role=op.role),
    ]
