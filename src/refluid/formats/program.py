"""Programs as ProgramDesc messages: the content of `__model__` and `.pdmodel` files."""

from collections.abc import Callable
from typing import Any, NamedTuple

from refluid.errors import FormatError
from refluid.formats import limits
from refluid.formats.hints import ATTRIBUTE_SLOT
from refluid.formats.limits import quoted
from refluid.formats.schema import LaterAttrType, LaterVarType, new_message
from refluid.formats.upgrades import parse_any_program, upgrade
from refluid.ir import AttrType, BlockDesc, OpDesc, ProgramDesc, Role, VarDesc, VarSpec, VarType
from refluid.ir.program import PADDLE_2


def _text(value: object) -> str:
    # protobuf hands over bytes where a string field is not UTF-8.
    if not isinstance(value, str):
        raise FormatError(f"{quoted(value)} is not UTF-8 text")
    return value


class _AttrField(NamedTuple):
    name: str
    convert: Callable[[Any], Any]
    repeated: bool = False


_ATTR_FIELDS = {
    AttrType.INT: _AttrField("i", int),
    AttrType.LONG: _AttrField("l", int),
    AttrType.FLOAT: _AttrField("f", float),
    AttrType.STRING: _AttrField("s", _text),
    AttrType.BOOLEAN: _AttrField("b", bool),
    AttrType.BLOCK: _AttrField("block_idx", int),
    AttrType.INTS: _AttrField("ints", int, repeated=True),
    AttrType.LONGS: _AttrField("longs", int, repeated=True),
    AttrType.FLOATS: _AttrField("floats", float, repeated=True),
    AttrType.STRINGS: _AttrField("strings", _text, repeated=True),
    AttrType.BOOLEANS: _AttrField("bools", bool, repeated=True),
    AttrType.BLOCKS: _AttrField("blocks_idx", int, repeated=True),
}
_SCALAR_FIELDS = {1: "b", 2: "i", 3: "r"}
_LOD_FIELDS = {VarType.LOD_TENSOR: "lod_tensor", VarType.LOD_TENSOR_ARRAY: "tensor_array"}
_KINDS = frozenset(map(VarType, range(VarType.LOD_TENSOR, VarType.TUPLE + 1)))
_ELEMENT_TYPES = frozenset(VarType) - _KINDS - {VarType.SIZE_T}


def encode_program(program: ProgramDesc) -> bytes:
    """The bytes of a program, as 1.8.5 reads them. Equal programs give equal bytes."""
    _check_blocks(program.blocks)
    return _to_message(program).SerializeToString()


def encode_part(desc: BlockDesc | OpDesc | VarDesc) -> bytes:
    """The bytes of the message for one part of a program."""
    return _to_message(desc).SerializeToString()


def decode_program(data: bytes, source: str = "the program") -> ProgramDesc:
    """Read a program and check its structure. `source` names the file in errors."""
    if len(data) > limits.MAX_PROGRAM_BYTES:
        raise FormatError(f"{source} is past a program's limit, {limits.MAX_PROGRAM_BYTES:,} bytes")
    message = parse_any_program(data, source)
    try:
        program = ProgramDesc([_decode_block(block) for block in message.blocks])
        # Builds between releases wrote the version 0.
        later = message.HasField("op_version_map") and not message.version.version
        program.version = PADDLE_2 if later else message.version.version
        _check_blocks(program.blocks)
        upgrade(program, message.HasField("version"))
        if program.version >= PADDLE_2:
            from refluid.formats.paddle2 import translate

            pairs = message.op_version_map.pair
            translate(program, {pair.op_name: pair.op_version.version for pair in pairs})
        # An upgrade may give a block to an operator.
        _check_blocks(program.blocks)
    except FormatError as error:
        raise FormatError(f"{source}: {error}") from None
    return program


def program_text(desc: ProgramDesc | BlockDesc | OpDesc | VarDesc) -> str:
    """A program, or a part of one, in protobuf's text format."""
    from google.protobuf import text_format

    return text_format.MessageToString(_to_message(desc), as_utf8=True)


def decode_tensor_desc(message: Any, subject: str) -> VarSpec:
    """The dtype and shape in a TensorDesc message, checked against the limits."""
    dtype, shape = _var_type(message.data_type, subject), tuple(message.dims)
    if dtype not in _ELEMENT_TYPES:
        raise FormatError(f"{subject} cannot have elements of type {dtype.name}")
    limits.check_shape(shape, subject)
    # Fluid's shape rules did arithmetic on unknown sizes, which left other negative numbers.
    return VarSpec(tuple(max(size, -1) for size in shape), dtype)


# Encoding. protobuf builds a message from nested dicts of its fields.


def _to_message(desc: ProgramDesc | BlockDesc | OpDesc | VarDesc) -> Any:
    match desc:
        case ProgramDesc():
            blocks = [_block_fields(block) for block in desc.blocks]
            version = {"version": desc.saved_version}
            return new_message("ProgramDesc", blocks=blocks, version=version)
        case BlockDesc():
            return new_message("BlockDesc", **_block_fields(desc))
        case OpDesc():
            return new_message("OpDesc", **_op_fields(desc))
        case VarDesc():
            return new_message("VarDesc", **_var_fields(desc))


def _block_fields(block: BlockDesc) -> dict[str, Any]:
    return {
        "idx": block.idx,
        "parent_idx": block.parent_idx,
        "vars": [_var_fields(var) for var in block.vars.values()],
        "ops": [_op_fields(op) for op in block.ops],
        "forward_block_idx": None if block.forward_block_idx < 0 else block.forward_block_idx,
    }


def _var_fields(var: VarDesc) -> dict[str, Any]:
    spec = var.spec
    type_fields: dict[str, Any] = {"type": spec.kind}
    if spec.kind in _LOD_FIELDS:
        type_fields[_LOD_FIELDS[spec.kind]] = _lod_tensor_fields(spec)
    elif spec.kind == VarType.SELECTED_ROWS:
        type_fields["selected_rows"] = _lod_tensor_fields(spec)["tensor"]
    elif spec.kind == VarType.READER:
        type_fields["reader"] = {"lod_tensor": [_lod_tensor_fields(read) for read in var.reads]}
    return {
        "name": var.name,
        "type": type_fields,
        "persistable": bool(var.persistable),
        "need_check_feed": True if var.need_check_feed else None,
    }


def _lod_tensor_fields(spec: VarSpec) -> dict[str, Any]:
    return {"tensor": {"data_type": spec.dtype, "dims": spec.shape}, "lod_level": spec.lod_level}


def _op_fields(op: OpDesc) -> dict[str, Any]:
    attrs = {name: _attr_fields(op, name) for name in op.attrs}
    attrs["op_role"] = {"name": "op_role", "type": AttrType.INT, "i": int(op.role)}
    return {
        "type": op.type,
        "inputs": _slot_fields(op.inputs),
        "outputs": _slot_fields(op.outputs),
        "attrs": [attrs[name] for name in sorted(attrs)],
    }


def _slot_fields(slots: dict[str, list[str]]) -> list[dict[str, Any]]:
    return [{"parameter": slot, "arguments": slots[slot]} for slot in sorted(slots)]


def _attr_fields(op: OpDesc, name: str) -> dict[str, Any]:
    try:
        attr_type = AttrType.BLOCK if name == "sub_block" else op.attr_type(name)
        field = _ATTR_FIELDS[attr_type]
        return {"name": name, "type": attr_type, field.name: _converted(op.attrs[name], field)}
    except (TypeError, ValueError) as error:
        raise FormatError(f"cannot save the attribute {name!r} of {op.type}: {error}") from None


def _converted(value: Any, field: _AttrField) -> Any:
    return list(map(field.convert, value)) if field.repeated else field.convert(value)


# Decoding


def _decode_block(message: Any) -> BlockDesc:
    variables = {var.name: var for var in map(_decode_var, message.vars)}
    ops = list(map(_decode_op, message.ops))
    return BlockDesc(message.idx, message.parent_idx, variables, ops, message.forward_block_idx)


def _var_type(code: int, subject: str) -> VarType:
    if code >= min(LaterVarType):
        raise FormatError(
            f"{subject} has PaddlePaddle 2's type {LaterVarType(code).name}, which is not supported"
        )
    return VarType(code)


def _decode_var(message: Any) -> VarDesc:
    name, described = _text(message.name), message.type
    subject = f"the variable {quoted(name)}"
    kind = _var_type(described.type, subject)
    if kind not in _KINDS:
        raise FormatError(f"{subject} cannot be of the kind {kind.name}")
    spec = VarSpec()
    if kind in _LOD_FIELDS and described.HasField(_LOD_FIELDS[kind]):
        spec = _decode_lod_tensor(getattr(described, _LOD_FIELDS[kind]), subject)
    elif kind == VarType.SELECTED_ROWS and described.HasField("selected_rows"):
        spec = decode_tensor_desc(described.selected_rows, subject)
    reads = described.reader.lod_tensor if kind == VarType.READER else ()
    return VarDesc(
        name,
        VarSpec(spec.shape, spec.dtype, spec.lod_level, kind),
        message.persistable,
        message.need_check_feed,
        tuple(_decode_lod_tensor(read, subject) for read in reads),
    )


def _decode_lod_tensor(message: Any, subject: str) -> VarSpec:
    spec, levels = decode_tensor_desc(message.tensor, subject), message.lod_level
    if abs(levels) > limits.MAX_LOD_LEVELS:
        raise FormatError(
            f"{subject} has {levels} LoD levels; the limit is {limits.MAX_LOD_LEVELS}"
        )
    # Fluid's shape rules take a level from inputs that declare none.
    return VarSpec(spec.shape, spec.dtype, max(levels, 0))


def _decode_op(message: Any) -> OpDesc:
    op = OpDesc(_text(message.type), _decode_slots(message.inputs), _decode_slots(message.outputs))
    for name, attr in {_text(attr.name): attr for attr in message.attrs}.items():
        if name == "op_callstack":
            continue
        if attr.type >= min(LaterAttrType) and name not in ("op_role", "sub_block"):
            _decode_later_attr(attr, op)
            continue
        attr_type = AttrType(attr.type if attr.type < min(LaterAttrType) else AttrType.STRING)
        field = _ATTR_FIELDS[attr_type]
        value = _converted(getattr(attr, field.name), field)
        if name == "op_role":
            if attr_type != AttrType.INT or not 0 <= value < 2**16:
                raise FormatError(f"{quoted(op.type)} has the unknown role {quoted(value)}")
            op.role = Role(value)
            continue
        if name == "sub_block" and attr_type != AttrType.BLOCK:
            raise FormatError(f"the sub_block of {quoted(op.type)} is not a block")
        op.attrs[name] = value
        if AttrType.of(value) != attr_type:
            op.attr_types[name] = attr_type
    return op


def _decode_later_attr(attr: Any, op: OpDesc) -> None:
    """Keep one of PaddlePaddle 2's kinds as plain numbers, or as an input if it names variables."""
    match attr.type:
        case LaterAttrType.VAR:
            op.inputs[ATTRIBUTE_SLOT + attr.name] = [_text(attr.var_name)]
        case LaterAttrType.VARS:
            op.inputs[ATTRIBUTE_SLOT + attr.name] = list(map(_text, attr.vars_name))
        case LaterAttrType.FLOAT64:
            op.attrs[attr.name] = attr.float64
        case LaterAttrType.FLOAT64S:
            op.attrs[attr.name] = list(attr.float64s)
        case LaterAttrType.SCALAR:
            op.attrs[attr.name] = _decode_scalar(attr.scalar, op)
        case LaterAttrType.SCALARS:
            op.attrs[attr.name] = [_decode_scalar(each, op) for each in attr.scalars]


def _decode_scalar(message: Any, op: OpDesc) -> float:
    if message.type not in _SCALAR_FIELDS:
        raise FormatError(f"{quoted(op.type)} has a scalar that is not a real number")
    return getattr(message, _SCALAR_FIELDS[message.type])


def _decode_slots(slots: Any) -> dict[str, list[str]]:
    return {_text(slot.parameter): list(map(_text, slot.arguments)) for slot in slots}


# Structure


def _check_blocks(blocks: list[BlockDesc]) -> None:
    """Require that parents form a tree, and that the operators' sub-blocks do too.

    The two trees differ: a gradient block may be the child of its forward block.
    """
    if not blocks:
        raise FormatError("there are no blocks, so this is not a program")
    owners: dict[int, int] = {}
    for idx, block in enumerate(blocks):
        if block.idx != idx:
            raise FormatError(f"block {idx} has the index {block.idx}")
        if block.parent_idx not in (range(idx) if idx else [-1]):
            raise FormatError(f"block {idx} cannot have the parent {block.parent_idx}")
        for op in block.ops:
            _check_references(op, len(blocks))
            if op.sub_block in owners:
                raise FormatError(f"block {op.sub_block} is the body of two operators")
            if op.sub_block is not None:
                owners[op.sub_block] = idx
    _check_nesting({block.idx: block.parent_idx for block in blocks[1:]})
    _check_nesting(owners)


def _check_references(op: OpDesc, block_count: int) -> None:
    targets = [] if op.sub_block is None else [op.sub_block]
    for name, attr_type in op.attr_types.items():
        if attr_type == AttrType.BLOCK and name in op.attrs:
            targets.append(op.attrs[name])
        elif attr_type == AttrType.BLOCKS:
            targets.extend(op.attrs.get(name, ()))
    for target in targets:
        if not 0 < target < block_count:
            raise FormatError(
                f"{quoted(op.type)} refers to block {target}, "
                f"which is not one of the {block_count - 1} sub-blocks"
            )


def _check_nesting(outer_blocks: dict[int, int]) -> None:
    for start in outer_blocks:
        idx, depth = start, 0
        while idx in outer_blocks:
            idx, depth = outer_blocks[idx], depth + 1
            if idx == start:
                raise FormatError(f"block {start} is inside itself")
            if depth > limits.MAX_BLOCK_NESTING:
                raise FormatError(
                    f"block {start} is nested past the limit of {limits.MAX_BLOCK_NESTING}"
                )
