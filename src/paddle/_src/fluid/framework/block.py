"""A block: a list of operators, and the variables that it declares."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from paddle._src.fluid.framework import descriptions
from paddle._src.fluid.framework.emit import run_op
from paddle._src.fluid.framework.mode import _dygraph_tracer, in_dygraph_mode
from paddle._src.fluid.framework.operator import Operator
from paddle._src.fluid.framework.var_base import ParamBase, VarBase
from paddle._src.fluid.framework.variable import Parameter, Variable
from refluid.errors import near_match
from refluid.formats.program import program_text

if TYPE_CHECKING:
    from paddle._src.fluid.framework.program import Program


class Block:
    """A list of operators, `ops`, and the variables that they name, `vars`.

    Block 0 of a program is the outermost. The others are the bodies of loops and branches.
    """

    def __init__(self, program: Program, idx: int) -> None:
        self.program = program
        self.ir = program.ir.blocks[idx]
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []
        self._positions: dict[Operator, int] = {}
        self._sync_with_cpp()

    def _sync_with_cpp(self) -> None:
        """Catch up with edits made to the description."""
        self.vars = {v.name: v for v in self.vars.values() if self.ir.vars.get(v.name) is v.ir}
        for name, var in self.ir.vars.items():
            if name not in self.vars:
                Variable(self, var.spec.kind, name)
        known = {op.ir: op for op in self.ops}
        self.ops = [known.get(op) or Operator(self, op) for op in self.ir.ops]

    @property
    def desc(self) -> descriptions.BlockDesc:
        return descriptions.BlockDesc(self.program.ir, self.ir)

    @property
    def idx(self) -> int:
        return self.ir.idx

    @property
    def parent_idx(self) -> int:
        return self.ir.parent_idx

    @property
    def forward_block_idx(self) -> int:
        return self.ir.forward_block_idx

    def _set_forward_block_idx(self, idx: int) -> None:
        self.ir.forward_block_idx = idx

    @property
    def backward_block_idx(self) -> int:
        blocks = self.program.blocks
        return next((each.idx for each in blocks if each.forward_block_idx == self.idx), -1)

    def _adopt(self, model: Variable) -> None:
        """Give the variable of that name what a description does not hold, such as its class."""
        clone = self.vars[model.name] = copy.copy(model)
        clone.block, clone.ir, clone.op = self, self.ir.vars[model.name], None

    def _copy_param_info_from(self, other: Block) -> None:
        for parameter in other.iter_parameters():
            if parameter.name in self.vars:
                self._adopt(parameter)

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        """The variable of that name in this block. The blocks around it are not searched."""
        if not isinstance(name, str):
            raise TypeError(f"a variable's name is a string, not {type(name).__name__}")
        if name not in self.vars:
            raise ValueError(f"this block has no variable {name!r}.{near_match(name, self.vars)}")
        return self.vars[name]

    def _find_var_recursive(self, name: str) -> Variable | None:
        if name in self.vars or self.parent_idx < 0:
            return self.vars.get(name)
        return self.program.block(self.parent_idx)._find_var_recursive(name)

    def _var_recursive(self, name: str) -> Variable:
        return self._find_var_recursive(name) or self.var(name)

    def iter_parameters(self) -> Iterator[Parameter]:
        return (var for var in list(self.vars.values()) if isinstance(var, Parameter))

    def all_parameters(self) -> list[Parameter]:
        """Its parameters, in a list."""
        return list(self.iter_parameters())

    def create_var(self, *args: Any, **kwargs: Any) -> Variable:
        """Declare a variable. An `initializer` adds its operator to this block."""
        var = (
            VarBase.declared(*args, **kwargs)
            if in_dygraph_mode()
            else self.program._variable_class(self, *args, **kwargs)
        )
        if initializer := kwargs.get("initializer"):
            initializer(var, self)
        return var

    def create_parameter(self, *args: Any, **kwargs: Any) -> Parameter:
        """Declare a parameter in the outermost block. One that layers share is initialised once."""
        if in_dygraph_mode():
            eager = ParamBase(*args, **kwargs)
            if initializer := kwargs.get("initializer"):
                initializer(eager, self)
            _dygraph_tracer().add_parameter(eager)
            return eager
        outermost = self.program.global_block()
        earlier = outermost.vars.get(kwargs.get("name", ""))
        kwargs["stop_gradient"] = False
        parameter = Parameter(outermost, *args, **kwargs)
        if initializer := kwargs.get("initializer"):
            if earlier is not None:
                parameter.op = earlier.op or outermost._writer_of(earlier.name)
            if parameter.op is None:
                initializer(parameter, self)
        return parameter

    def _index_of(self, op: Operator) -> int:
        position = self._positions.get(op, 0)
        if self.ops[position : position + 1] != [op]:
            position = self.ops.index(op)
            self._positions = {each: index for index, each in enumerate(self.ops)}
        return position

    def _writer_of(self, name: str) -> Operator | None:
        return next((op for op in self.ops if name in op.ir.output_names), None)

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declare here a variable of another program."""
        persistable = force_persistable or var.persistable
        clone = self.vars.get(var.name) or Variable(self, name=var.name, is_data=var.is_data)
        clone.ir.spec, clone.ir.need_check_feed = var.spec, var.ir.need_check_feed
        clone.persistable = persistable
        return clone

    def _rename_var(self, name: str, new_name: str) -> Variable:
        """Rename a variable, and its uses here and in the blocks inside."""
        self.desc._rename_var(name, new_name)
        self.program._sync_with_cpp()
        return self.var(new_name)

    def _remove_var(self, name: str) -> None:
        del self.vars[name], self.ir.vars[name]
        self.program.ir.bump_version()

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        """Append an operator, given its `type`, `inputs`, `outputs` and `attrs`."""
        return self._insert_op(len(self.ir.ops), *args, **kwargs)

    def _prepend_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self._insert_op(0, *args, **kwargs)

    def _insert_op(
        self,
        index: int,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> Operator:
        if in_dygraph_mode():
            run_op(type or "", inputs or {}, outputs or {}, attrs or {}, stop_gradient)
            return None  # type: ignore[return-value]
        return self._place(index, Operator(self, None, type, inputs, outputs, attrs))

    def _place(self, index: int, op: Operator) -> Operator:
        self.ops.insert(index, op)
        self.ir.ops.insert(index, op.ir)
        for name in op.ir.output_names:
            if var := self._find_var_recursive(name):
                var.op = op
        self.program.ir.bump_version()
        return op

    def _remove_op(self, index: int) -> None:
        for name in self.ir.ops[index].output_names:
            if (var := self._find_var_recursive(name)) and var.op is self.ops[index]:
                var.op = None
        del self.ops[index], self.ir.ops[index]
        self.program.ir.bump_version()

    def _slice_ops(self, start: int, end: int) -> list[Operator]:
        return self.ops[start:end]

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        if not with_details:
            return program_text(self.ir)
        parts = [("vars", var.to_string(throw_on_error, True)) for var in self.vars.values()]
        parts += [("ops", op.to_string(throw_on_error)) for op in self.ops]
        body = "".join(f"{kind} {{\n{textwrap.indent(text, '  ')}}}\n" for kind, text in parts)
        fields = f"idx: {self.idx}\nparent_idx: {self.parent_idx}\n{body}"
        return f"blocks {{\n{textwrap.indent(fields, '  ')}}}\n"

    def __str__(self) -> str:
        return self.to_string(True)

    # Public until 2018.
    clone_variable = _clone_variable
    insert_op = _insert_op
    prepend_op = _prepend_op
    remove_op = _remove_op
    remove_var = _remove_var
    rename_var = _rename_var
    slice_ops = _slice_ops
    sync_with_cpp = _sync_with_cpp
    var_recursive = _var_recursive
