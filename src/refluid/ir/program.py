"""A program: blocks of operators over named variables."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any, TypeVar

from refluid.ir.caching import cached_property
from refluid.ir.types import AttrType, VarType

VERSION = 1_008_005
PADDLE_2 = 2_000_000
Result = TypeVar("Result")


class Role(IntFlag):
    """What an operator is for. It is saved as the attribute `op_role`."""

    Forward = 0
    Backward = 1
    Optimize = 2
    RPC = 4
    Dist = 8
    LRSched = 16
    Loss = 256


# The role of the operator at which the gradient of a loss starts.
LOSS_GRADIENT = Role.Backward | Role.Loss


class SymInt(int):
    """An unknown size with an identity: two axes that hold the same one are equally long.

    It counts as -1, so a shape rule passes it along like any other unknown size.
    """

    _numbers = itertools.count()
    _number: int

    def __new__(cls, _: int = -1) -> "SymInt":
        symbol = super().__new__(cls, -1)
        symbol._number = next(cls._numbers)
        return symbol

    @property
    def name(self) -> str:
        return f"s{self._number}"


@dataclass(frozen=True, slots=True)
class VarSpec:
    """What is known of a variable before it runs.

    -1 is an axis of unknown size. No tensor has rank 0, so `()` means that no shape was declared.
    """

    shape: tuple[int, ...] = ()
    dtype: VarType = VarType.FP32
    lod_level: int = 0
    kind: VarType = VarType.LOD_TENSOR

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, *shape: int) -> "VarSpec":
        return VarSpec(shape, self.dtype, self.lod_level, self.kind)

    def with_dtype(self, dtype: VarType) -> "VarSpec":
        return VarSpec(self.shape, dtype, self.lod_level, self.kind)

    def __str__(self) -> str:
        levels = f" lod_level={self.lod_level}" if self.lod_level else ""
        return f"{self.dtype.numpy}{list(self.shape)}{levels}"


@dataclass(eq=False, slots=True)
class VarDesc:
    name: str
    spec: VarSpec = field(default_factory=VarSpec)
    persistable: bool = False
    need_check_feed: bool = False
    # What each read of a READER variable gives.
    reads: tuple[VarSpec, ...] = ()
    # Where its batches come from. A file cannot name a source, so it cannot reach one.
    source: Any = None


@dataclass(eq=False, slots=True)
class OpDesc:
    type: str
    # From slot to variable names.
    inputs: dict[str, list[str]] = field(default_factory=dict)
    outputs: dict[str, list[str]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    # Only for the attributes whose type `AttrType.of` cannot tell from the value.
    attr_types: dict[str, AttrType] = field(default_factory=dict)
    role: Role = Role.Forward
    # The user's "file:line" that built it. It is never saved.
    origin: str = ""
    # The functions that a py_func calls. A file cannot name any, so it cannot run any.
    callbacks: tuple[Any, ...] = ()

    @property
    def input_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    @property
    def sub_block(self) -> int | None:
        return self.attrs.get("sub_block")

    @property
    def is_update(self) -> bool:
        return Role.Optimize in self.role and Role.LRSched not in self.role

    @property
    def is_gradient(self) -> bool:
        """Whether it stands for the gradient of another operator. See `gradient_ops`."""
        return self.type.endswith(("_grad", "_grad2")) and Role.Backward in self.role

    def attr_type(self, name: str) -> AttrType:
        if name in self.attr_types:
            return self.attr_types[name]
        return AttrType.of(self.attrs[name])

    def copy(self) -> "OpDesc":
        return replace(
            self,
            inputs={slot: list(names) for slot, names in self.inputs.items()},
            outputs={slot: list(names) for slot, names in self.outputs.items()},
            attrs=dict(self.attrs),
            attr_types=dict(self.attr_types),
        )


class InternalOp(OpDesc):
    """An operator that only the runtime adds. A script or a file cannot name one."""

    __slots__ = ()


# Without slots, so that a stored module which lacks a field gets its default.
@dataclass(eq=False)
class BlockDesc:
    idx: int = 0
    parent_idx: int = -1
    vars: dict[str, VarDesc] = field(default_factory=dict)
    ops: list[OpDesc] = field(default_factory=list)
    # In the original's training programs, the block whose gradient operators this one holds.
    forward_block_idx: int = -1

    def copy(self) -> "BlockDesc":
        variables = {name: replace(var) for name, var in self.vars.items()}
        return replace(self, vars=variables, ops=[op.copy() for op in self.ops])


@dataclass(eq=False)
class ProgramDesc:
    blocks: list[BlockDesc] = field(default_factory=lambda: [BlockDesc()])
    # The release whose operators these are, as a file numbers it. 0 is any before September 2018.
    version: int = VERSION
    # The release that it is saved as. Loading brings operators up to date, so this starts anew.
    saved_version: int = VERSION

    @cached_property
    def cache(self) -> dict[Hashable, Any]:
        """What is worked out from the program, such as its plans. It goes when the program does."""
        return {}

    def bump_version(self) -> None:
        """Whoever edits a program calls this."""
        vars(self).pop("cache", None)

    def cached(self, analysis: Callable[..., Result], *arguments: Hashable) -> Result:
        """`analysis(self, *arguments)`, worked out once until the program is edited."""
        cache, key = self.cache, (analysis, *arguments)
        if key not in cache:
            cache[key] = analysis(self, *arguments)
        return cache[key]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def copy(self) -> "ProgramDesc":
        return ProgramDesc([each.copy() for each in self.blocks], saved_version=self.saved_version)

    def find_var(self, name: str, block_idx: int = 0) -> VarDesc | None:
        """The variable that a name means in a block: its own, or the nearest ancestor's."""
        while block_idx >= 0:
            block = self.blocks[block_idx]
            if name in block.vars:
                return block.vars[name]
            block_idx = block.parent_idx
        return None

    def all_vars(self) -> Iterator[VarDesc]:
        for block in self.blocks:
            yield from block.vars.values()

    def walk(self, block_idx: int = 0) -> Iterator[tuple[BlockDesc, OpDesc]]:
        """A block's operators with those of its sub-blocks, each body before its owner."""
        block = self.blocks[block_idx]
        for op in block.ops:
            if op.sub_block is not None:
                yield from self.walk(op.sub_block)
            yield block, op


def grad_name(name: str) -> str:
    return name + "@GRAD"
