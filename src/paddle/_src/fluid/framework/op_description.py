"""The view of one operator's description. See `descriptions` for the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from paddle._src.fluid.framework.error_context import call_site, error_context
from paddle._src.fluid.framework.shape_inference import Slots, declare_outputs, infer_outputs
from refluid import ir
from refluid.compiler.lowering.gradient_edits import operands
from refluid.core.attributes import plain
from refluid.core.primitive import Primitive
from refluid.errors import EnforceNotMet
from refluid.formats.hints import EDITED
from refluid.formats.program import encode_part
from refluid.ir import AttrType, Role
from refluid.ir.gradient_ops import variable_of
from refluid.ir.program import LOSS_GRADIENT
from refluid.ir.renaming import rename_in
from refluid.ops import REGISTRY, lookup

if TYPE_CHECKING:
    from paddle._src.fluid.framework.descriptions import BlockDesc


class OpDesc:
    """An operator of a block. One made without arguments is blank, and in no block."""

    def __init__(self, block: BlockDesc | None = None, op: ir.OpDesc | None = None) -> None:
        self._block = block
        self.ir = op or ir.OpDesc("")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpDesc) and self.ir is other.ir

    def __hash__(self) -> int:
        return hash(self.ir)

    def _bump_version(self) -> None:
        if self._block:
            self._block.program.bump_version()

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Note what changes on a gradient operator, which must stay like its forward one."""
        before = operands(self.ir) if self.ir.is_gradient else None
        yield
        if before is not None:
            after = operands(self.ir)
            if changed := {key for key in {*before, *after} if before.get(key) != after.get(key)}:
                self.ir.attrs[EDITED] = sorted(changed.union(self.ir.attrs.get(EDITED, ())))
        self._bump_version()

    def serialize_to_string(self) -> bytes:
        return encode_part(self.ir)

    def block(self) -> BlockDesc | None:
        return self._block

    def copy_from(self, other: OpDesc) -> None:
        source = other.ir.copy()
        for field in fields(source):
            setattr(self.ir, field.name, getattr(source, field.name))
        self._bump_version()

    def type(self) -> str:
        return self.ir.type

    def set_type(self, op_type: str) -> None:
        with self._editing():
            self.ir.type = op_type

    def inputs(self) -> dict[str, list[str]]:
        return {slot: self.input(slot) for slot in self.input_names()}

    def outputs(self) -> dict[str, list[str]]:
        return {slot: self.output(slot) for slot in self.output_names()}

    def input_names(self) -> list[str]:
        return sorted(self.ir.inputs)

    def output_names(self) -> list[str]:
        return sorted(self.ir.outputs)

    def input_arg_names(self) -> list[str]:
        return [name for names in self.inputs().values() for name in names]

    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs().values() for name in names]

    def input(self, slot: str) -> list[str]:
        return list(self.ir.inputs.get(slot, ()))

    def output(self, slot: str) -> list[str]:
        return list(self.ir.outputs.get(slot, ()))

    def set_input(self, slot: str, names: Iterable[str]) -> None:
        with self._editing():
            self.ir.inputs[slot] = list(names)

    def set_output(self, slot: str, names: Iterable[str]) -> None:
        self.ir.outputs[slot] = list(names)
        self._bump_version()

    def _rename_input(self, old_name: str, new_name: str) -> None:
        with self._editing():
            rename_in(self.ir.inputs, old_name, new_name)

    def _rename_output(self, old_name: str, new_name: str) -> None:
        rename_in(self.ir.outputs, old_name, new_name)
        self._bump_version()

    def attr_names(self) -> list[str]:
        return [*self.ir.attrs, "op_role"]

    def has_attr(self, name: str) -> bool:
        definition = _definition(self.ir)
        listed = name in self.attr_names() or name in ("op_role_var", "op_namescope")
        return listed or bool(definition and definition.attribute(name))

    def attr(self, name: str) -> Any:
        """An attribute's value, or its default."""
        if name == "op_role":
            return int(self.ir.role)
        if name == "sub_block" and self._block and self.ir.sub_block is not None:
            return self._block.sibling(self.ir.sub_block)
        if name in self.ir.attrs:
            return copy(self.ir.attrs[name])
        if name == "op_role_var":
            return []
        if name == "op_namescope":
            return "/"
        definition = _definition(self.ir)
        attribute = definition.attribute(name) if definition else None
        if attribute is None or attribute.required:
            raise EnforceNotMet(f"the operator {self.ir.type} has no attribute {name!r}")
        return plain(attribute.default)

    def attr_type(self, name: str) -> AttrType:
        return self.ir.attr_type(name) if name in self.ir.attrs else AttrType.of(self.attr(name))

    def _block_attr_id(self, name: str) -> int:
        return self.ir.attrs[name]

    def _blocks_attr_ids(self, name: str) -> list[int]:
        return list(self.ir.attrs[name])

    def _set_attr(self, name: str, value: Any) -> None:
        with self._editing():
            set_attrs(self.ir, {name: value})

    def set_block_attr(self, name: str, block: BlockDesc) -> None:
        self._set_attr(name, block.id)

    def set_blocks_attr(self, name: str, blocks: Iterable[BlockDesc]) -> None:
        self._set_attr(name, [block.id for block in blocks])
        self.ir.attr_types[name] = AttrType.BLOCKS

    def remove_attr(self, name: str) -> None:
        with self._editing():
            self.ir.attrs.pop(name, None)
            self.ir.attr_types.pop(name, None)

    def check_attrs(self) -> None:
        (_definition(self.ir) or lookup(self.ir.type)).decode_attrs(self.ir.attrs)

    def infer_shape(self, block: BlockDesc) -> None:
        """Declare the outputs' shapes and types again, from those of the inputs."""

        def declared(slots: Mapping[str, list[str]]) -> Slots:
            found = {slot: list(map(block.declared, names)) for slot, names in slots.items()}
            return {slot: group for slot, group in found.items() if group}

        if self.ir.is_gradient or self.ir.role == LOSS_GRADIENT:
            _declare_gradients(self.ir, block)
            return
        op, read, written = self.ir, declared(self.ir.inputs), declared(self.ir.outputs)
        if op.type in ("feed", "fetch", "read"):
            return
        inputs = (var for group in read.values() for var in group)
        hints = {var.name for var in inputs if not (var.need_check_feed or var.persistable)}
        with error_context(replace(op, origin=call_site()), read):
            declare_outputs(infer_outputs(lookup(op.type), read, written, op.attrs, hints), written)
        block.program.bump_version()

    infer_var_type = infer_shape


def _definition(op: ir.OpDesc) -> Primitive | None:
    """A gradient operator has the attributes of its forward one."""
    return REGISTRY.get(op.type) or REGISTRY.get(op.type.removesuffix("_grad"))


def _declare_gradients(op: ir.OpDesc, block: BlockDesc) -> None:
    """Give each gradient the shape of its variable."""
    for name in op.output_names:
        grad, var = map(block.find_var_recursive, (name, variable_of(name) or ""))
        if grad and var:
            grad.set_shape(var.shape())


def set_attrs(op: ir.OpDesc, attrs: Mapping[str, Any]) -> None:
    """Store attributes as plain data, with the types that the original expects in a file."""
    definition = _definition(op)
    for name, value in attrs.items():
        attribute = definition.attribute(name) if definition else None
        if name == "op_role":
            op.role = Role(int(value))
        elif name == "op_role_var" and not value:
            op.attrs.pop(name, None)
        elif name == "sub_block":
            op.attrs[name], op.attr_types[name] = getattr(value, "idx", value), AttrType.BLOCK
        elif attribute:
            op.attrs[name] = plain(attribute.decode(value))
            if op.attrs[name] == []:
                op.attr_types[name] = attribute.saved_type
            else:
                op.attr_types.pop(name, None)
        else:
            op.attrs[name] = plain(value)
