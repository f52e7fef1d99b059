"""Views of a program's description, under the names of the original's C++ classes.

A view holds nothing of its own. After adding or removing anything through one, a script calls
`Program._sync_with_cpp` to see the change in its blocks, as it did in 1.8.5.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paddle._src.fluid.framework.op_description import OpDesc
from refluid import ir
from refluid.errors import near_match
from refluid.formats.program import encode_part, encode_program
from refluid.ir import VarSpec, VarType
from refluid.ir.program import VERSION
from refluid.ir.renaming import rename_declaration, rename_everywhere
from refluid.runtime.inference_model import parse_program

# Inside `VarDesc`, the name VarType means its attribute.
_Code = VarType


class ProgramDesc:
    """An empty program, one read from bytes, or a copy of another."""

    def __init__(self, source: ProgramDesc | bytes | None = None) -> None:
        self.ir = ir.ProgramDesc()
        if isinstance(source, ProgramDesc):
            self.ir = source.ir.copy()
        elif source is not None:
            self.parse_from_string(source)

    @classmethod
    def viewing(cls, program: ir.ProgramDesc) -> ProgramDesc:
        view = cls()
        view.ir = program
        return view

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProgramDesc) and self.ir is other.ir

    def __hash__(self) -> int:
        return hash(self.ir)

    def serialize_to_string(self) -> bytes:
        return encode_program(self.ir)

    def parse_from_string(self, data: bytes) -> None:
        self.ir.blocks = parse_program(data).blocks
        self.ir.bump_version()

    def num_blocks(self) -> int:
        return len(self.ir.blocks)

    def block(self, index: int) -> BlockDesc:
        return BlockDesc(self.ir, self.ir.blocks[index])

    def append_block(self, parent: BlockDesc) -> BlockDesc:
        self.ir.blocks.append(ir.BlockDesc(self.num_blocks(), parent.id))
        self.ir.bump_version()
        return self.block(-1)

    def get_feed_target_names(self) -> list[str]:
        return self._by_column("feed", "Out")

    def get_fetch_target_names(self) -> list[str]:
        return self._by_column("fetch", "X")

    def _by_column(self, op_type: str, slot: str) -> list[str]:
        ops = [op for op in self.ir.blocks[0].ops if op.type == op_type]
        ops.sort(key=lambda op: op.attrs["col"])
        return [(op.inputs | op.outputs)[slot][0] for op in ops]

    def flush(self) -> None:
        """Nothing to do: every edit is already in the program."""

    def _version(self) -> int:
        return self.ir.saved_version

    def _set_version(self, version: int = VERSION) -> None:
        self.ir.saved_version = int(version)


def save_op_compatible_info(program: ProgramDesc) -> None:
    """Accepted without effect: the table that it wrote only made earlier releases warn."""
    if not isinstance(program, ProgramDesc):
        raise TypeError(f"expected a program's desc, not {type(program).__name__}")


@dataclass(frozen=True, repr=False)
class BlockDesc:
    program: ir.ProgramDesc
    ir: ir.BlockDesc

    @property
    def id(self) -> int:
        return self.ir.idx

    @property
    def parent(self) -> int:
        return self.ir.parent_idx

    def serialize_to_string(self) -> bytes:
        return encode_part(self.ir)

    def get_forward_block_idx(self) -> int:
        return self.ir.forward_block_idx

    def _set_forward_block_idx(self, idx: int) -> None:
        self.ir.forward_block_idx = idx

    def sibling(self, index: int) -> BlockDesc:
        """Another block of the same program."""
        return BlockDesc(self.program, self.program.blocks[index])

    def all_vars(self) -> list[VarDesc]:
        return [VarDesc(self, var) for var in self.ir.vars.values()]

    def has_var(self, name: str | bytes) -> bool:
        return _text(name) in self.ir.vars

    def has_var_recursive(self, name: str | bytes) -> bool:
        return self.find_var_recursive(name) is not None

    def find_var(self, name: str | bytes) -> VarDesc | None:
        return self.var(name) if self.has_var(name) else None

    def find_var_recursive(self, name: str | bytes) -> VarDesc | None:
        if self.has_var(name) or self.parent < 0:
            return self.find_var(name)
        return self.sibling(self.parent).find_var_recursive(name)

    def var(self, name: str | bytes) -> VarDesc:
        """The variable of that name, which is declared if need be."""
        name = _text(name)
        if name not in self.ir.vars:
            self.ir.vars[name] = ir.VarDesc(name)
            self.program.bump_version()
        return VarDesc(self, self.ir.vars[name])

    def _remove_var(self, name: str | bytes) -> None:
        self.ir.vars.pop(_text(name), None)
        self.program.bump_version()

    def _rename_var(self, name: str | bytes, new_name: str | bytes) -> None:
        """Rename a variable, and its uses here and in the blocks inside."""
        name = _text(name)
        if name not in self.ir.vars:
            raise ValueError(
                f"this block has no variable {name!r}.{near_match(name, self.ir.vars)}"
            )
        rename_everywhere(self.program, self.id, name, _text(new_name))

    def op_size(self) -> int:
        return len(self.ir.ops)

    def op(self, index: int) -> OpDesc:
        return OpDesc(self, self.ir.ops[index])

    def append_op(self) -> OpDesc:
        """A blank operator, for `copy_from` or the setters to fill in."""
        return self._insert_op(self.op_size())

    def _prepend_op(self) -> OpDesc:
        return self._insert_op(0)

    def _insert_op(self, index: int) -> OpDesc:
        blank = OpDesc()
        self.ir.ops.insert(index, blank.ir)
        self.program.bump_version()
        return OpDesc(self, blank.ir)

    def _remove_op(self, start: int, end: int) -> None:
        del self.ir.ops[start:end]
        self.program.bump_version()

    def declared(self, name: str) -> Any:
        """The variable of that name, here or in a block around this one."""
        if found := self.find_var_recursive(name):
            return found.ir
        raise ValueError(f"this block has no variable {name!r}")


@dataclass(frozen=True, repr=False)
class VarDesc:
    block: BlockDesc
    ir: ir.VarDesc

    VarType = VarType

    def serialize_to_string(self) -> bytes:
        return encode_part(self.ir)

    def name(self) -> str:
        return self.ir.name

    def set_name(self, name: str | bytes) -> None:
        """Rename the declaration alone. Operators go on using the old name."""
        rename_declaration(self.block.ir, self.ir.name, _text(name))
        self.block.program.bump_version()

    def shape(self) -> list[int]:
        return list(self.ir.spec.shape)

    get_shape = shape

    def set_shape(self, shape: Iterable[int]) -> None:
        self._redeclare(shape=tuple(map(int, shape)))

    def dtype(self) -> _Code:
        return self.ir.spec.dtype

    def set_dtype(self, dtype: Any) -> None:
        self._redeclare(dtype=VarType.of(dtype))

    def lod_level(self) -> int:
        return self.ir.spec.lod_level

    def set_lod_level(self, lod_level: int) -> None:
        self._redeclare(lod_level=int(lod_level))

    def type(self) -> _Code:
        return self.ir.spec.kind

    def set_type(self, kind: _Code) -> None:
        self._redeclare(kind=VarType(kind))

    def persistable(self) -> bool:
        return self.ir.persistable

    def set_persistable(self, persistable: bool) -> None:
        self._set("persistable", bool(persistable))

    def need_check_feed(self) -> bool:
        return self.ir.need_check_feed

    def set_need_check_feed(self, need_check_feed: bool) -> None:
        self._set("need_check_feed", bool(need_check_feed))

    # The plural forms describe what a reader gives.

    def shapes(self) -> list[list[int]]:
        return [list(spec.shape) for spec in self.ir.reads]

    def set_shapes(self, shapes: Sequence[Iterable[int]]) -> None:
        self._set_reads("shape", [tuple(map(int, shape)) for shape in shapes])

    def dtypes(self) -> list[_Code]:
        return [spec.dtype for spec in self.ir.reads]

    def set_dtypes(self, dtypes: Sequence[Any]) -> None:
        self._set_reads("dtype", [VarType.of(dtype) for dtype in dtypes])

    def lod_levels(self) -> list[int]:
        return [spec.lod_level for spec in self.ir.reads]

    def set_lod_levels(self, lod_levels: Sequence[int]) -> None:
        self._set_reads("lod_level", lod_levels)

    def _set_reads(self, field: str, values: Sequence[Any]) -> None:
        specs = self.ir.reads if len(self.ir.reads) == len(values) else [VarSpec()] * len(values)
        self._set("reads", tuple(replace(spec, **{field: v}) for spec, v in zip(specs, values)))

    def _redeclare(self, **changes: Any) -> None:
        self._set("spec", replace(self.ir.spec, **changes))

    def _set(self, field: str, value: Any) -> None:
        setattr(self.ir, field, value)
        self.block.program.bump_version()


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name
