"""Rewrites a program, so that some of its operators run in float16 or bfloat16."""

from collections import Counter
from dataclasses import replace

from paddle._src.fluid.contrib.mixed_precision.lists import AutoMixedPrecisionLists
from paddle._src.fluid.framework import Program
from refluid.errors import Unsupported
from refluid.ir import OpDesc, ProgramDesc, VarDesc, VarType
from refluid.ir.pruning import reads_and_writes, with_body
from refluid.ops.math.bfloat16 import BFLOAT16_TYPES, allow_bfloat16

_SUFFIXES = {VarType.FP16: "fp16", VarType.FP32: "fp32"}


def rewrite_program(main_prog: Program, amp_lists: AutoMixedPrecisionLists) -> None:
    """Run the outermost block's operators in the precision that the lists give them."""
    if any(op.type == "backward" or op.is_gradient for op in main_prog.ir.blocks[0].ops):
        raise Unsupported("mixed_precision cannot rewrite a program that already has gradients")
    _Caster(main_prog.ir, amp_lists).rewrite()
    main_prog.ir.bump_version()
    main_prog._sync_with_cpp()


def rewrite_program_bf16(main_prog: Program, amp_lists: AutoMixedPrecisionLists) -> None:
    """Let the matmuls and convolutions on the white list round their factors to bfloat16."""
    types, kept = amp_lists.white_list & BFLOAT16_TYPES, set(amp_lists.black_varnames or ())
    for _, op in main_prog.ir.walk():
        if op.type in types and kept.isdisjoint([*op.input_names, *op.output_names]):
            allow_bfloat16(op)
    main_prog.ir.bump_version()


class _Caster:
    def __init__(self, program: ProgramDesc, lists: AutoMixedPrecisionLists) -> None:
        self.program, self.block, self.lists = program, program.blocks[0], lists
        self.ops: list[OpDesc] = []
        # For each variable, the precision of the operator that last wrote it, and its cast.
        self.written_in: dict[str, VarType | None] = {}
        self.casts: dict[tuple[str, VarType], str] = {}
        # These keep their type, because more than one operator or run depends on it.
        writes = Counter(name for op in self.block.ops for name in op.output_names)
        bodies = [op for block in program.blocks[1:] for op in block.ops]
        self.pinned = {name for name, var in self.block.vars.items() if var.persistable}.union(
            (name for name, count in writes.items() if count > 1), *reads_and_writes(bodies)
        )

    def rewrite(self) -> None:
        for op in self.block.ops:
            precision = self._precision(op)
            written = reads_and_writes(with_body(self.program, op))[1]
            if precision is None or op.sub_block is not None:
                self.ops.append(op)
            else:
                self._convert(op, precision)
            for name in written:
                self.written_in[name] = precision
                for dtype in _SUFFIXES:
                    self.casts.pop((name, dtype), None)
        self.block.ops[:] = self.ops

    def _precision(self, op: OpDesc) -> VarType | None:
        if op.type in ("feed", "read"):
            return None
        named = set(self.lists.black_varnames or ()) & {*op.input_names, *op.output_names}
        if named or op.type in self.lists.black_list:
            return VarType.FP32
        if op.type in self.lists.white_list:
            return VarType.FP16
        if op.type not in self.lists.gray_list:
            return VarType.FP32
        before = {self.written_in.get(name) for name in op.input_names}
        return next((each for each in (VarType.FP32, VarType.FP16) if each in before), None)

    def _convert(self, op: OpDesc, dtype: VarType) -> None:
        other = VarType.FP32 if dtype is VarType.FP16 else VarType.FP16
        # A batch norm's weights and statistics stay in float32.
        only = ("X", "Y") if op.type == "batch_norm" else None

        def places(slots: dict[str, list[str]]) -> list[tuple[list[str], int]]:
            return [
                (names, index)
                for slot, names in slots.items()
                for index, name in enumerate(names)
                if (not only or slot in only) and self._holds(name, other)
            ]

        inputs = places(op.inputs)
        for names, index in inputs:
            key = names[index], dtype
            if key not in self.casts:
                self.casts[key] = self._declare(*key)
                self._cast(names[index], self.casts[key])
            names[index] = self.casts[key]
        self.ops.append(op)
        if op.type == "cast":
            op.attrs["in_dtype"] = int(self.block.vars[op.inputs["X"][0]].spec.dtype)
            if dtype is VarType.FP32 or op.attrs["out_dtype"] != VarType.FP32:
                return
            op.attrs["out_dtype"] = int(dtype)
        elif op.attrs.get("dtype") in _SUFFIXES or not (inputs or dtype is VarType.FP16):
            return
        for names, index in places(op.outputs):
            var = self.block.vars[names[index]]
            if var.name in self.pinned:
                names[index] = self._declare(var.name, dtype)
                self._cast(names[index], var.name)
            else:
                var.spec = var.spec.with_dtype(dtype)

    def _holds(self, name: str, dtype: VarType) -> bool:
        var = self.block.vars.get(name)
        return var is not None and (var.spec.kind, var.spec.dtype) == (VarType.LOD_TENSOR, dtype)

    def _declare(self, source: str, dtype: VarType) -> str:
        name = f"{source}.cast_{_SUFFIXES[dtype]}"
        while name in self.block.vars:
            name += "_"
        self.block.vars[name] = VarDesc(name, replace(self.block.vars[source].spec, dtype=dtype))
        return name

    def _cast(self, source: str, target: str) -> None:
        before, after = (int(self.block.vars[name].spec.dtype) for name in (source, target))
        attrs = {"in_dtype": before, "out_dtype": after}
        self.ops.append(OpDesc("cast", {"X": [source]}, {"Out": [target]}, attrs))
