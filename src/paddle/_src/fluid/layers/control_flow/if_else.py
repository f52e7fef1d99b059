"""Branches that each row of a batch chooses between."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from paddle._src.fluid.framework import Block, Variable, unique_name
from paddle._src.fluid.framework.emit import emit, emit_in
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import check_type
from paddle._src.fluid.layers.control_flow.blocks import parent_of
from paddle._src.fluid.layers.control_flow.branches import ConditionalBlock
from paddle._src.fluid.layers.spellings import KEPT_PROGRAMS, KeepsPrograms, accepts_2018
from paddle._src.fluid.layers.tensor.creation import assign


@accepts_2018()
def split_lod_tensor(input: Variable, mask: Variable, level: int = 0) -> tuple[Variable, Variable]:
    """The rows of `input` whose `mask` is true, and then the others.

    If it has a LoD, the mask has a flag for each sequence at `level`.
    """
    check_type("split_lod_tensor", "level", level, int)
    return emit("split_lod_tensor", X=input, Mask=mask, level=level)


@accepts_2018()
def merge_lod_tensor(
    in_true: Variable, in_false: Variable, x: Variable, mask: Variable, level: int = 0
) -> Variable:
    """Undo `in_true, in_false = split_lod_tensor(x, mask, level)`."""
    return emit("merge_lod_tensor", X=x, Mask=mask, InTrue=in_true, InFalse=in_false, level=level)


class IfElse(KeepsPrograms):
    """Sends each row through `true_block` or `false_block`, by a column of flags.

    In a block, `input` gives its rows of a variable and `output` takes its results. Calling the
    object then gives the results of both, merged in the order of the rows.

    Args:
        cond: The flags: booleans of shape [rows, 1].

    >>> x = layers.assign(np.float32([[1], [-2], [3]]))
    >>> branches = layers.IfElse(x > 0)
    >>> with branches.true_block():
    ...     branches.output(branches.input(x) * 10)
    >>> with branches.false_block():
    ...     branches.output(branches.input(x) + 1)
    >>> [y] = branches()
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[10.0], [-1.0], [30.0]]
    """

    @accepts_earlier(handled=KEPT_PROGRAMS)
    def __init__(self, cond: Variable, name: str | None = None) -> None:
        require_static("IfElse")
        check_type("IfElse", "cond", cond, Variable)
        check_type("IfElse", "name", name, str, type(None))
        self.helper = LayerHelper("ifelse", name=name)
        self.cond = cond
        self._blocks = {side: ConditionalBlock([cond]) for side in (True, False)}
        self._halves: dict[Variable, dict[bool, Variable]] = {}
        self._outputs: dict[bool, list[Variable]] = {True: [], False: []}
        self._open: tuple[bool, Block] | None = None

    def true_block(self) -> AbstractContextManager[None]:
        return self._block(True)

    def false_block(self) -> AbstractContextManager[None]:
        return self._block(False)

    @contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        if self._open:
            raise ValueError("one block of an IfElse cannot be opened inside the other")
        with self._in_own_programs(), self._blocks[side].block() as block:
            self._open = side, parent_of(block)
            try:
                yield
            finally:
                self._open = None
        if not self._outputs[side]:
            raise ValueError("each block of an IfElse must call output")

    def _side_and_parent(self, method: str) -> tuple[bool, Block]:
        if not self._open:
            raise ValueError(f"IfElse.{method} belongs inside true_block or false_block")
        return self._open

    def input(self, x: Variable) -> Variable:
        side, parent = self._side_and_parent("input")
        if x not in self._halves:
            prefix = f"ifelse_input{self.helper.name}"
            halves = emit_in(parent, "split_lod_tensor", prefix, X=x, Mask=self.cond, level=0)
            self._halves[x] = dict(zip((True, False), halves))
        return self._halves[x][side]

    def output(self, *outs: Variable) -> None:
        side, parent = self._side_and_parent("output")
        for each in outs:
            check_type("IfElse.output", "each output", each, Variable)
            name = unique_name.generate(f"{self.helper.name}_output")
            self._outputs[side].append(assign(each, parent.create_var(name=name, dtype=each.dtype)))

    def __call__(self) -> list[Variable]:
        if_true, if_false = self._outputs[True], self._outputs[False]
        if self._open or not (if_true or if_false):
            raise ValueError("an IfElse gives its results only after its blocks")
        if not (if_true and if_false):
            return if_true or if_false
        if len(if_true) != len(if_false):
            raise ValueError(f"IfElse has {len(if_true)} outputs if true, {len(if_false)} if false")
        with self._in_own_programs():
            return [merge_lod_tensor(a, b, self.cond, self.cond) for a, b in zip(if_true, if_false)]
