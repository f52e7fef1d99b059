"""An operator of a block, as scripts inspect and edit it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from paddle.fluid import core
from paddle.fluid.framework import door
from refluid.formats.program import program_text
from refluid.ir import AttrType, OpDesc, Role

if TYPE_CHECKING:
    from paddle.fluid.framework.block import Block


class Operator:
    """Wraps the description `desc`, or builds a new one when a `type` is given."""

    def __init__(
        self,
        block: Block,
        desc: OpDesc | core.OpDesc | None,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type is not None:
            built = door.describe_op(block, type, inputs or {}, outputs or {}, attrs or {})
            if isinstance(desc, core.OpDesc):
                desc.copy_from(core.OpDesc(op=built))
            else:
                desc = built
        if desc is None:
            raise ValueError("an operator needs a type")
        self.block = block
        self.ir = desc.ir if isinstance(desc, core.OpDesc) else desc

    @property
    def type(self) -> str:
        return self.ir.type

    @property
    def idx(self) -> int:
        return self.block._index_of(self)

    @property
    def desc(self) -> core.OpDesc:
        return core.OpDesc(self.block.desc, self.ir)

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
        return self.block.program.block(value.id) if isinstance(value, core.BlockDesc) else value

    def attr_type(self, name: str) -> AttrType:
        return self.desc.attr_type(name)

    def _block_attr_id(self, name: str) -> int:
        return self.desc._block_attr_id(name)

    def _set_attr(self, name: str, val: Any) -> None:
        self.desc._set_attr(name, val)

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
