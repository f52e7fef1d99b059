"""A program, as scripts build, copy and cut it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from paddle._src.fluid.framework import descriptions
from paddle._src.fluid.framework.block import Block
from paddle._src.fluid.framework.operator import Operator
from paddle._src.fluid.framework.variable import Parameter, Variable, as_list, name_of
from refluid.formats.limits import MAX_BLOCK_NESTING
from refluid.formats.program import program_text
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, Role
from refluid.ir.program import LOSS_GRADIENT
from refluid.ir.pruning import filter_ops, prune
from refluid.runtime.distributed import Job
from refluid.runtime.inference_model import parse_program


class Program:
    """Blocks of operators over named variables, which layers add to and an `Executor` runs.

    It holds no values: those of its parameters are in a scope. `print` shows it.

    >>> main, startup = fluid.Program(), fluid.Program()
    >>> with fluid.program_guard(main, startup):
    ...     y = layers.fc(fluid.data("x", [None, 4]), 3)
    >>> [op.type for op in main.global_block().ops]
    ['mul', 'elementwise_add']
    """

    _variable_class = Variable

    def __init__(self) -> None:
        self.ir = ProgramDesc()
        self.blocks = [Block(self, 0)]
        self.current_block_idx = 0
        self._seed = 0
        self._op_role = Role.Forward
        self._op_role_var: list[str] = []
        # The processes that it trains with, and whether it is their startup program.
        self._job: Job | None = None
        self._starts_job = False

    @classmethod
    def wrapping(cls, description: ProgramDesc, like: Program | None = None) -> Program:
        """A program for a description. `like` says which variables are parameters, and so on."""
        program = cls()
        program.ir, program.blocks = description, []
        program._sync_with_cpp()
        if like:
            program._seed, program._job = like._seed, like._job
            originals = {var.name: var for var in reversed(list(like.list_vars()))}
            for var in list(program.list_vars()):
                if var.name in originals:
                    var.block._adopt(originals[var.name])
        return program

    @staticmethod
    def _construct_from_desc(desc: descriptions.ProgramDesc) -> Program:
        return Program.wrapping(desc.ir)

    @property
    def desc(self) -> descriptions.ProgramDesc:
        return descriptions.ProgramDesc.viewing(self.ir)

    @desc.setter
    def desc(self, desc: descriptions.ProgramDesc) -> None:
        self.ir, self.blocks, self.current_block_idx = desc.ir, [], 0
        self._sync_with_cpp()

    def _sync_with_cpp(self) -> None:
        """Catch up with edits made to the description."""
        current = set(self.ir.blocks)
        self.blocks = [block for block in self.blocks if block.ir in current]
        for block in self.blocks:
            block._sync_with_cpp()
        self.blocks += (Block(self, idx) for idx in range(len(self.blocks), len(self.ir.blocks)))

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """Read a program from the bytes of a `__model__` file."""
        return Program.wrapping(parse_program(binary_str))

    @property
    def random_seed(self) -> int:
        """The seed of the random operators added from now on that have none. 0 means none."""
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, int):
            raise ValueError(f"random_seed must be an integer, not {seed!r}")
        self._seed = seed

    def global_seed(self, seed: int = 0) -> None:
        self.random_seed = seed

    def _get_desc(self) -> descriptions.ProgramDesc:
        return self.desc

    def _version(self) -> int:
        return self.desc._version()

    def _copy_param_info_from(self, other: Program) -> None:
        """Make parameters of the variables that are the other program's parameters."""
        self.global_block()._copy_param_info_from(other.global_block())

    def _copy_data_info_from(self, other: Program) -> None:
        """Take the other program's word on which variables are inputs, and stop gradients."""
        for block, source in zip(self.blocks, other.blocks):
            for name in block.vars.keys() & source.vars.keys():
                var, model = block.vars[name], source.vars[name]
                var.is_data |= model.is_data
                var.stop_gradient |= model.stop_gradient
                var.desc.set_need_check_feed(var.ir.need_check_feed or model.ir.need_check_feed)

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def block(self, index: int) -> Block:
        """The block with this number. The outermost is 0."""
        return self.blocks[index]

    def global_block(self) -> Block:
        """The outermost block, which has the parameters."""
        return self.blocks[0]

    def current_block(self) -> Block:
        """The block that layers now add to."""
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        """Start a block inside the current one. Layers add to it until `_rollback`."""
        parent_idx = self.current_block_idx if parent_idx is None else parent_idx
        depth, ancestor = 1, parent_idx
        while (ancestor := self.blocks[ancestor].parent_idx) >= 0:
            depth += 1
        if depth > MAX_BLOCK_NESTING:
            raise ValueError(f"blocks can be nested at most {MAX_BLOCK_NESTING} deep")
        self.current_block_idx = len(self.blocks)
        self.ir.blocks.append(BlockDesc(self.current_block_idx, parent_idx))
        self.blocks.append(Block(self, self.current_block_idx))
        return self.current_block()

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    def _variable_for(self, value: Any) -> Any:
        """What stands here for an operator's argument. Only a translation takes a `VarBase`."""
        return value

    def list_vars(self) -> Iterator[Variable]:
        """Yield the variables of all its blocks."""
        for block in self.blocks:
            yield from list(block.vars.values())

    def all_parameters(self) -> list[Parameter]:
        """Its parameters in a list, trainable or not."""
        return [parameter for block in self.blocks for parameter in block.iter_parameters()]

    @contextmanager
    def _role_guard(self, role: Role, variables: Iterable[Any] = ()) -> Iterator[None]:
        previous = self._op_role, self._op_role_var
        self._op_role = role
        self._op_role_var = [each if isinstance(each, str) else each.name for each in variables]
        try:
            yield
        finally:
            self._op_role, self._op_role_var = previous

    def _backward_role_guard(self) -> AbstractContextManager[None]:
        return self._role_guard(Role.Backward)

    def _optimized_guard(self, param_and_grads: Iterable[Any] = ()) -> AbstractContextManager[None]:
        """Operators added inside are the optimizer's, with these variables as `op_role_var`."""
        return self._role_guard(Role.Optimize, param_and_grads)

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> AbstractContextManager[None]:
        return self._role_guard(Role.LRSched | Role.Optimize if is_with_opt else Role.LRSched)

    def clone(self, for_test: bool = False) -> Program:
        """A copy. One `for_test` does not train, and has dropout and batch norm in test mode."""
        if for_test and any(op.role == LOSS_GRADIENT for _, op in self.ir.walk()):
            return Program.wrapping(filter_ops(self.ir, _is_forward), self)._in_test_mode()
        clone = Program.wrapping(self.ir.copy(), self)
        clone.current_block_idx = self.current_block_idx
        return clone._in_test_mode() if for_test else clone

    def _in_test_mode(self) -> Program:
        for block in self.blocks:
            for op in block.ops:
                if op.has_attr("is_test"):
                    op._set_attr("is_test", True)
        return self

    def _inference_optimize(self, prune_read_op: bool = True) -> Program:
        """A copy in test mode, and by default without its readers."""
        kept = filter_ops(self.ir, lambda op: not (prune_read_op and op.type == "read"))
        return Program.wrapping(kept, self)._in_test_mode()

    def _prune(self, targets: Any) -> Program:
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_var_names: Any, targets: Any) -> Program:
        """A copy with only what the targets, variables or operators, need."""
        ops = {each.ir for each in as_list(targets) if isinstance(each, Operator)}
        names = [name_of(each) for each in as_list(targets) if not isinstance(each, Operator)]
        for name in names:
            self.global_block().var(name)
        data = {var.name for var in self.global_block().vars.values() if var.is_data}
        part = prune(self.ir, names, as_list(feeded_var_names), ops, data)
        return Program.wrapping(part, self)

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        if with_details:
            return "".join(block.to_string(throw_on_error, True) for block in self.blocks)
        return program_text(self.ir)

    def __repr__(self) -> str:
        return self.to_string(True)

    # Public until 2018.
    create_block = _create_block
    inference_optimize = _inference_optimize
    optimized_guard = _optimized_guard
    prune = _prune
    rollback = _rollback
    sync_with_cpp = _sync_with_cpp


def _is_forward(op: OpDesc) -> bool:
    # What `gradients` adds may be part of the model, as in a gradient penalty.
    if op.type == "backward":
        return op.role != LOSS_GRADIENT
    return not op.role & (Role.Backward | Role.Optimize | Role.LRSched)
