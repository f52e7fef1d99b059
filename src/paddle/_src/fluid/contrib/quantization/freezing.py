"""Turns simulated quantization into products of whole numbers, each with one rescaling after it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle._src.fluid.contrib.quantization.simulation import (
    CONVOLUTIONS,
    DEQUANTIZERS,
    QUANTIZERS,
    data_inputs,
    read,
    result_of,
    write,
)
from paddle._src.fluid.framework import Program, unique_name
from refluid.ir import BlockDesc, OpDesc, VarDesc, VarSpec, VarType
from refluid.ir.pruning import names_used, with_body
from refluid.ir.renaming import rename_in
from refluid.ops.nn.quantization import max_level
from refluid.runtime import Scope

PRODUCTS = (*CONVOLUTIONS, "mul", "matmul")


@dataclass
class Freezer:
    """Rewrites a program, and overwrites its weights in the scope with their levels."""

    program: Program
    scope: Scope
    place: Any
    weight_bits: int
    activation_bits: int
    weight_quantize_type: str

    def freeze(self) -> None:
        program = self.program.ir
        used = names_used(program)
        # For each weight's quantizer, the scale, with a value for each channel or one in all.
        self._scales: dict[OpDesc, np.ndarray] = {}
        self._bypassed: set[OpDesc] = set()
        for block in program.blocks:
            self._freeze_block(block)
        readers = self._readers()
        unread = {op for op in self._bypassed if not readers[result_of(op)]}
        for block in program.blocks:
            block.ops[:] = [op for op in block.ops if op not in unread]
        self._store_levels()
        drop_abandoned(self.program, used)

    def _readers(self) -> Counter[str]:
        return Counter(name for _, op in self.program.ir.walk() for name in op.input_names)

    def _freeze_block(self, block: BlockDesc) -> None:
        writers: dict[str, OpDesc] = {}
        renamed: dict[str, str] = {}
        earlier, block.ops[:] = list(block.ops), []
        for op in earlier:
            for each in with_body(self.program.ir, op):
                for name in renamed.keys() & each.input_names:
                    rename_in(each.inputs, name, renamed[name])
            if op.sub_block is not None:
                for each in with_body(self.program.ir, op):
                    for name in renamed.keys() & each.output_names:
                        rename_in(each.outputs, name, renamed[name])
            for name in op.output_names:
                writers[name] = op
                renamed.pop(name, None)
            block.ops.append(op)
            if op.type in PRODUCTS and (rescaling := self._freeze_product(block, op, writers)):
                block.ops.append(rescaling)
                renamed[result_of(op)] = result_of(rescaling)

    def _freeze_product(
        self, block: BlockDesc, op: OpDesc, writers: dict[str, OpDesc]
    ) -> OpDesc | None:
        """The rescaling, if it multiplies a quantized input by a quantized weight."""
        declared = self.program.block(block.idx).desc.declared
        sides = {}
        for name in data_inputs(op):
            dequantizer = writers.get(name)
            if dequantizer and dequantizer.type in DEQUANTIZERS:
                quantizer = writers.get(dequantizer.inputs["X"][0])
                if quantizer and quantizer.type in QUANTIZERS.values():
                    sides[declared(quantizer.inputs["X"][0]).persistable] = quantizer, dequantizer
        by_channel = self.weight_quantize_type == "channel_wise_abs_max" and op.type in CONVOLUTIONS
        if len(sides) != 2 or (by_channel and op.attrs.get("data_format") == "NHWC"):
            return None
        activation, weight = sides[False][0], sides[True][0]
        if (bits := activation.attrs.get("bit_length", 8)) != self.activation_bits:
            raise ValueError(f"activation_bits is {self.activation_bits}, but the model has {bits}")
        for quantizer, dequantizer in sides.values():
            rename_in(op.inputs, result_of(dequantizer), result_of(quantizer))
            self._bypassed.add(dequantizer)
        scale = self._scales[weight] = self._weight_scale(weight, by_channel)
        product, scales = declared(result_of(op)), list(activation.outputs["OutScale"])
        out = VarDesc(f"{product.name}.dequantized", product.spec)
        block.vars[out.name] = out
        inputs, outputs = {"X": [product.name]}, {"Out": [out.name]}
        if by_channel:
            name = unique_name.generate("channel_scale")
            self._add_weight(name, scale.flatten().astype(product.spec.dtype.numpy))
            attrs = {"quant_bits": [self.weight_bits, self.activation_bits]}
            return OpDesc(DEQUANTIZERS[1], inputs | {"Scales": [name, *scales]}, outputs, attrs)
        max_range = max_level(self.weight_bits) * max_level(self.activation_bits) / scale.item()
        return OpDesc(
            DEQUANTIZERS[0], inputs | {"Scale": scales}, outputs, {"max_range": max_range}
        )

    def _weight_scale(self, quantizer: OpDesc, by_channel: bool) -> np.ndarray:
        if self.weight_quantize_type in ("abs_max", "channel_wise_abs_max"):
            magnitudes = np.abs(read(self.scope, quantizer.inputs["X"][0]))
            axes = tuple(range(int(by_channel), magnitudes.ndim))
            scale = magnitudes.max(axes, keepdims=True)
        else:
            scale = read(self.scope, quantizer.outputs["OutScale"][0])
        return np.where(scale > 0, scale, 1)

    def _add_weight(self, name: str, values: np.ndarray) -> None:
        spec = VarSpec(values.shape, VarType.of(values.dtype))
        self.program.ir.blocks[0].vars[name] = VarDesc(name, spec, persistable=True)
        write(self.scope, self.place, name, values)

    def _store_levels(self) -> None:
        readers = self._readers()
        for block in self.program.ir.blocks:
            for quantizer in [op for op in block.ops if op in self._scales]:
                weight, quantized = quantizer.inputs["X"][0], result_of(quantizer)
                levels = read(self.scope, weight) / self._scales[quantizer]
                levels = np.round(levels * max_level(self.weight_bits))
                # Other readers, such as a tied embedding, still need the weight as it is.
                shared = readers[weight] > 1
                name = unique_name.generate(f"{weight}.levels") if shared else weight
                if shared:
                    self._add_weight(name, levels)
                else:
                    write(self.scope, self.place, name, levels)
                for op in block.ops:
                    if op.type in PRODUCTS:
                        rename_in(op.inputs, quantized, name)
                if not any(quantized in op.input_names for op in block.ops):
                    block.ops.remove(quantizer)


def convert_to_int8(program: Program, ops: list[OpDesc], scope: Scope, place: Any) -> list[str]:
    """Make operators read `name.int8` in the place of each weight. Returns the new names."""
    used, variables = names_used(program.ir), program.ir.blocks[0].vars
    converted = {}
    for op in ops:
        for name in data_inputs(op):
            if name in variables and variables[name].persistable:
                new = converted[name] = f"{name}.int8"
                values = read(scope, name)
                if not np.array_equal(values, values.round().clip(-128, 127)):
                    raise ValueError(f"{name!r} does not hold int8 values: freeze to 8 bits first")
                variables[new] = VarDesc(new, variables[name].spec.with_dtype(VarType.INT8), True)
                write(scope, place, new, values.astype(np.int8))
                rename_in(op.inputs, name, new)
    drop_abandoned(program, used)
    return list(converted.values())


def drop_abandoned(program: Program, used_before: set[str]) -> None:
    abandoned = used_before - names_used(program.ir)
    for block in program.ir.blocks:
        block.vars = {name: var for name, var in block.vars.items() if name not in abandoned}
    program.ir.bump_version()
    program._sync_with_cpp()
