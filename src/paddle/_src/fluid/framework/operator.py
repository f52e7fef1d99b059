"""An operator of a block, as scripts inspect and edit it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from paddle._src.fluid.framework import descriptions, unique_name
from paddle._src.fluid.framework.error_context import call_site, error_context
from paddle._src.fluid.framework.name_scopes import current_name_scope
from paddle._src.fluid.framework.op_description import set_attrs
from paddle._src.fluid.framework.shape_inference import Slots, declare_outputs, infer_outputs
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.framework.variable import Variable, as_list
from refluid.core.primitive import Primitive
from refluid.formats.program import program_text
from refluid.ir import AttrType, OpDesc, Role, VarSpec
from refluid.ops import lookup
from refluid.ops.compatibility import has_attribute

if TYPE_CHECKING:
    from paddle._src.fluid.framework.block import Block

_Variables = dict[str, list[Variable]]


class Operator:
    """Wraps the description `desc`, or builds a new one when a `type` is given."""

    def __init__(
        self,
        block: Block,
        desc: OpDesc | descriptions.OpDesc | None,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type is not None:
            built = describe_op(block, type, inputs or {}, outputs or {}, attrs or {})
            if isinstance(desc, descriptions.OpDesc):
                desc.copy_from(descriptions.OpDesc(op=built))
            else:
                desc = built
        if desc is None:
            raise ValueError("an operator needs a type")
        self.block = block
        self.ir = desc.ir if isinstance(desc, descriptions.OpDesc) else desc

    @property
    def type(self) -> str:
        return self.ir.type

    @property
    def idx(self) -> int:
        return self.block._index_of(self)

    @property
    def desc(self) -> descriptions.OpDesc:
        return descriptions.OpDesc(self.block.desc, self.ir)

    @property
    def input_names(self) -> list[str]:
        return self.desc.input_names()

    @property
    def output_names(self) -> list[str]:
        return self.desc.output_names()

    @property
    def input_arg_names(self) -> list[str]:
        return self.desc.input_arg_names()

    @property
    def output_arg_names(self) -> list[str]:
        return self.desc.output_arg_names()

    @property
    def attr_names(self) -> list[str]:
        return self.desc.attr_names()

    def input(self, name: str) -> list[str]:
        return self.desc.input(name)

    def output(self, name: str) -> list[str]:
        return self.desc.output(name)

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self.attr_names}

    def has_attr(self, name: str) -> bool:
        return self.desc.has_attr(name)

    def attr(self, name: str) -> Any:
        """An attribute's value, or its default."""
        value = self.desc.attr(name)
        return (
            self.block.program.block(value.id)
            if isinstance(value, descriptions.BlockDesc)
            else value
        )

    def attr_type(self, name: str) -> AttrType:
        return self.desc.attr_type(name)

    def _block_attr_id(self, name: str) -> int:
        return self.desc._block_attr_id(name)

    def _block_attr(self, name: str) -> Block:
        return self.block.program.block(self._block_attr_id(name))

    def _blocks_attr_ids(self, name: str) -> list[int]:
        return self.desc._blocks_attr_ids(name)

    def _blocks_attr(self, name: str) -> list[Block]:
        return list(map(self.block.program.block, self._blocks_attr_ids(name)))

    def _set_attr(self, name: str, val: Any) -> None:
        self.desc._set_attr(name, val)

    _update_desc_attr = _set_attr

    def _remove_attr(self, name: str) -> None:
        self.desc.remove_attr(name)

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self.desc._rename_input(old_name, new_name)

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self.desc._rename_output(old_name, new_name)

    def _is_optimize_op(self) -> bool:
        return Role.Optimize in self.ir.role

    def to_string(self, throw_on_error: bool) -> str:
        return program_text(self.ir)

    def __repr__(self) -> str:
        return self.to_string(True)

    # Public until 2018.
    rename_input = _rename_input
    rename_output = _rename_output
    set_attr = _set_attr


def describe_op(
    block: Block,
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    prefix: str | None = None,
) -> OpDesc:
    """Check an operator for a block, and declare what its outputs will hold.

    With a `prefix`, outputs that were not given become new variables, numbered after it.
    """
    op = OpDesc(op_type, role=block.program._op_role, origin=call_site())
    attrs = {name: value for name, value in attrs.items() if value is not None}
    read: _Variables = {}
    with error_context(op, read):
        read.update(_variables(block, inputs))
        written = _variables(block, outputs)
        # A copy of a gradient operator, which has no definition of its own.
        copied = op_type.endswith("_grad") and attrs.get("op_role") == Role.Backward
        if op_type not in ("feed", "fetch", "read") and not copied:
            primitive = lookup(op_type)
            # As in the original, an attribute that the operator lacks is dropped.
            attrs = {name: attrs[name] for name in attrs if has_attribute(primitive, name)}
            hints = {var.name for group in read.values() for var in group if var.shape_is_hint}
            specs = infer_outputs(primitive, _descs(read), _descs(written), attrs, hints)
            if prefix:
                _create_outputs(block, primitive, specs, written, prefix)
            declare_outputs(specs, _descs(written))
            for slot, group in written.items():
                for var in group if specs.get(slot) else ():
                    var.shape_is_hint = bool(hints)
        if current_name_scope() != "/":
            op.attrs["op_namescope"] = current_name_scope()
        set_attrs(op, {"op_role_var": block.program._op_role_var, **attrs})
    op.inputs = {slot: [var.name for var in group] for slot, group in read.items()}
    op.outputs = {slot: [var.name for var in group] for slot, group in written.items()}
    return op


def _descs(slots: _Variables) -> Slots:
    return {slot: [var.ir for var in group] for slot, group in slots.items()}


def _variables(block: Block, slots: Mapping[str, Any]) -> _Variables:
    def resolve(slot: str, item: Any) -> Variable:
        if not isinstance(item, Variable | str):
            raise TypeError(f"{slot} must be a Variable, not {type(item).__name__}")
        if isinstance(item := block.program._variable_for(item), VarBase):
            raise TypeError(f"{slot} holds a value, and belongs inside `fluid.dygraph.guard()`")
        return block._var_recursive(item) if isinstance(item, str) else item

    groups = {slot: [resolve(slot, item) for item in as_list(g)] for slot, g in slots.items()}
    return {slot: group for slot, group in groups.items() if group}


def _create_outputs(
    block: Block, op: Primitive, specs: dict[str, Any], written: _Variables, prefix: str
) -> None:
    for slot in [*(slot.name for slot in op.outputs), *op.scratch]:
        if slot not in written and (group := specs.get(slot, [VarSpec()])):
            written[slot] = [block.create_var(name=unique_name.generate(prefix)) for _ in group]
