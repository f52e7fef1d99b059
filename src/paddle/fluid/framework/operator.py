"""An operator of a block, as scripts inspect and edit it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from paddle.fluid.framework import door
from refluid.errors import EnforceNotMet
from refluid.formats.program import program_text
from refluid.ir import AttrType, OpDesc, Role
from refluid.ops import REGISTRY
from refluid.ops.attributes import plain

if TYPE_CHECKING:
    from paddle.fluid.framework.block import Block


class Operator:
    """Wraps the description `desc`, or builds a new one when a `type` is given."""

    def __init__(
        self,
        block: Block,
        desc: OpDesc | None,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type is not None:
            desc = door.describe_op(block, type, inputs or {}, outputs or {}, attrs or {})
        if desc is None:
            raise ValueError("an operator needs a type")
        self.block = block
        self.ir = desc

    @property
    def type(self) -> str:
        return self.ir.type

    @property
    def idx(self) -> int:
        return self.block.ops.index(self)

    @property
    def input_names(self) -> list[str]:
        return sorted(self.ir.inputs)

    @property
    def output_names(self) -> list[str]:
        return sorted(self.ir.outputs)

    @property
    def input_arg_names(self) -> list[str]:
        return [name for slot in self.input_names for name in self.input(slot)]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for slot in self.output_names for name in self.output(slot)]

    def input(self, name: str) -> list[str]:
        return list(self.ir.inputs.get(name, ()))

    def output(self, name: str) -> list[str]:
        return list(self.ir.outputs.get(name, ()))

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self.attr_names}

    @property
    def attr_names(self) -> list[str]:
        return [*self.ir.attrs, "op_role"]

    def has_attr(self, name: str) -> bool:
        definition = REGISTRY.get(self.type)
        return name in self.attr_names or bool(definition and definition.attribute(name))

    def attr(self, name: str) -> Any:
        """An attribute's value, or its default."""
        if name == "op_role":
            return int(self.ir.role)
        if name == "sub_block" and self.ir.sub_block is not None:
            return self.block.program.block(self.ir.sub_block)
        if name in self.ir.attrs:
            return self.ir.attrs[name]
        attribute = REGISTRY[self.type].attribute(name) if self.has_attr(name) else None
        if attribute is None or attribute.required:
            raise EnforceNotMet(f"the operator {self.type} has no attribute {name!r}")
        return plain(attribute.default)

    def attr_type(self, name: str) -> AttrType:
        return self.ir.attr_type(name) if name in self.ir.attrs else AttrType.of(self.attr(name))

    def _set_attr(self, name: str, val: Any) -> None:
        door.set_attrs(self.ir, {name: val})
        self.block.program.ir.touch()

    def _remove_attr(self, name: str) -> None:
        self.ir.attrs.pop(name, None)
        self.block.program.ir.touch()

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self._rename(self.ir.inputs, old_name, new_name)

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self._rename(self.ir.outputs, old_name, new_name)

    def _rename(self, slots: dict[str, list[str]], old_name: str, new_name: str) -> None:
        for names in slots.values():
            names[:] = [new_name if name == old_name else name for name in names]
        self.block.program.ir.touch()

    def _is_optimize_op(self) -> bool:
        return Role.Optimize in self.ir.role

    def to_string(self, throw_on_error: bool) -> str:
        return program_text(self.ir)

    def __repr__(self) -> str:
        return self.to_string(True)
