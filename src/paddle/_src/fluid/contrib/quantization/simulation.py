"""Puts the operators of simulated quantization in a block."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Block, unique_name
from refluid.ir import OpDesc, VarDesc, VarSpec, VarType
from refluid.ir.pruning import reads_and_writes, with_body
from refluid.ops.nn.quantization import max_level
from refluid.runtime import Scope

CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
STEP_COUNTER = "@STEP_COUNTER@"
QUANTIZERS = {
    "abs_max": "fake_quantize_abs_max",
    "range_abs_max": "fake_quantize_range_abs_max",
    "moving_average_abs_max": "fake_quantize_moving_average_abs_max",
    "channel_wise_abs_max": "fake_channel_wise_quantize_abs_max",
}
DEQUANTIZERS = ("fake_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs")
# The operators whose results get a threshold, for inference engines to read.
OUT_SCALE_TYPES = [
    *(*CONVOLUTIONS, "mul", "matmul", "relu", "leaky_relu", "relu6", "sigmoid", "tanh", "prelu"),
    *("swish", "softmax", "batch_norm", "elementwise_add", "pool2d", "reshape2", "transpose2"),
    *("concat", "elementwise_mul", "scale"),
]
_DATA_SLOTS = ("Input", "Filter", "X", "Y")

# Declares a persistable variable, given its name, type and first value.
MakeState = Callable[[str, VarSpec, float], Any]


def data_inputs(op: OpDesc) -> list[str]:
    """What an operator computes on, without its indices, sizes and the like."""
    return [name for slot in _DATA_SLOTS for name in op.inputs.get(slot, ())]


def result_of(op: OpDesc) -> str:
    return next(op.outputs[slot][0] for slot in ("Out", "Output", "Y") if op.outputs.get(slot))


def require_among(what: str, values: Sequence[Any], allowed: Sequence[Any], error: type) -> None:
    for value in values:
        if value not in allowed:
            raise error(f"{what} must be one of {', '.join(map(str, allowed))}, not {value!r}")


def read(scope: Scope, name: str) -> np.ndarray:
    variable = scope.find_var(name)
    if variable is None or not variable.is_initialized():
        raise ValueError(f"the scope has no value for {name!r}")
    return np.array(variable.get_tensor())


def write(scope: Scope, place: Any, name: str, values: np.ndarray) -> None:
    (scope.find_var(name) or scope.var(name)).get_tensor().set(values, place)


def state_in_scope(block: Block, scope: Scope | None, place: Any) -> MakeState:
    """A graph has no startup program, so its new state gets its first value at once."""

    def make(name: str, spec: VarSpec, value: float) -> None:
        if scope is None or place is None:
            raise AssertionError(f"a scope and a place are needed, to hold {name!r}")
        block.ir.vars[name] = VarDesc(name, spec, persistable=True)
        scope.var(name).get_tensor().set(np.full(spec.shape, value, spec.dtype.numpy), place)

    return make


@dataclass
class Inserter:
    """Walks a block. What its methods add goes before the operator that the walk is at."""

    block: Block
    make_state: MakeState
    is_test: bool
    moving_rate: float
    window_size: int = 10000

    def __post_init__(self) -> None:
        # From a variable to its rounded form, until the variable is written again.
        self.rounded: dict[str, str] = {}

    def walk(self) -> Iterator[OpDesc]:
        program, ops = self.block.program, self.block.ir.ops
        earlier, ops[:] = list(ops), []
        # A gradient operator reads what its forward operator does.
        edits: dict[tuple[str, ...], OpDesc] = {}
        for op in earlier:
            key = op.type, *data_inputs(op)
            yield op
            if forward := edits.get(key):
                op.inputs |= {s: list(forward.inputs[s]) for s in _DATA_SLOTS if s in op.inputs}
            elif list(key[1:]) != data_inputs(op):
                edits[f"{op.type}_grad", *key[1:]] = op
            ops.append(op)
            for name in reads_and_writes(with_body(program.ir, op))[1]:
                self.rounded.pop(name, None)
        program.ir.bump_version()
        program._sync_with_cpp()

    def var(self, name: str) -> VarDesc:
        return self.block.desc.declared(name)

    def _free(self, name: str) -> str:
        return unique_name.generate(name) if name in self.block.ir.vars else name

    def _declare(self, name: str, spec: VarSpec) -> str:
        name = self._free(name)
        self.block.ir.vars[name] = VarDesc(name, spec)
        return name

    def _state(self, name: str, like: str, value: float, size: int = 1) -> str:
        name = self._free(name)
        self.make_state(name, VarSpec((size,), self.var(like).spec.dtype), value)
        return name

    def _add(
        self, op_type: str, inputs: dict[str, str], outputs: dict[str, str], **attrs: Any
    ) -> None:
        ins, outs = ({slot: [name] for slot, name in each.items()} for each in (inputs, outputs))
        self.block.ir.ops.append(OpDesc(op_type, ins, outs, attrs))

    def _add_averaging(
        self,
        op_type: str,
        prefix: str,
        inputs: dict[str, str],
        outputs: dict[str, str],
        **attrs: Any,
    ) -> None:
        for slot in () if self.is_test else ("State", "Accum"):
            name = unique_name.generate(prefix.format(slot.lower()))
            inputs[f"In{slot}"] = outputs[f"Out{slot}"] = self._state(name, inputs["X"], 1)
        rate = float(self.moving_rate)
        self._add(op_type, inputs, outputs, moving_rate=rate, is_test=self.is_test, **attrs)

    def quantize_and_dequantize(self, x: str, name: str, kind: str, bits: int) -> str:
        """Round `x` with two operators. The new variables are named after `name`."""
        spec, max_range = self.var(x).spec, float(max_level(bits))
        by_channel = kind == "channel_wise_abs_max"
        levels = self._declare(f"{name}.quantized", spec)
        inputs, outputs = {"X": x}, {"Out": levels}
        attrs: dict[str, Any] = {"bit_length": bits}
        if by_channel or kind == "abs_max":
            shape = spec.shape[:1] if by_channel else (1,)
            scale = self._declare(f"{name}.scale", replace(spec, shape=shape, lod_level=0))
        else:
            scale = inputs["InScale"] = self._state(f"{name}.scale", x, 0.001)
        outputs["OutScale"] = scale
        if kind == "range_abs_max":
            attrs |= {"window_size": self.window_size, "is_test": self.is_test}
            if not self.is_test:
                window = self._state(unique_name.generate("scales"), x, 0, self.window_size)
                inputs["Iter"], outputs["OutScales"] = STEP_COUNTER, window
        if kind == "moving_average_abs_max":
            self._add_averaging(QUANTIZERS[kind], "{}", inputs, outputs, **attrs)
        else:
            self._add(QUANTIZERS[kind], inputs, outputs, **attrs)
        out = {"Out": self._declare(f"{levels}.dequantized", spec)}
        if by_channel:
            self._add(DEQUANTIZERS[1], {"X": levels, "Scales": scale}, out, quant_bits=[bits])
        else:
            self._add(DEQUANTIZERS[0], {"X": levels, "Scale": scale}, out, max_range=max_range)
        return out["Out"]

    def round(self, x: str, bits: int) -> str:
        """Round `x` with one operator, which freezing leaves in place."""
        out = self._declare(f"{x}.quant_dequant", self.var(x).spec)
        scale = self._state(f"{out}.scale", x, 0.001)
        self._add_averaging(
            "fake_quantize_dequantize_moving_average_abs_max",
            "quant_dequant.{}",
            {"X": x, "InScale": scale},
            {"Out": out, "OutScale": scale},
            bit_length=bits,
        )
        return out

    def observe(self, x: str) -> None:
        """Keep a moving average of the greatest magnitude of `x`, in `x@scale`."""
        outputs = {"Out": x, "OutScale": self._state(f"{x}@scale", x, 1)}
        self._add_averaging("moving_average_abs_max_scale", "scale_{}@", {"X": x}, outputs)

    def count_steps(self) -> None:
        """Start the block with the step counter, unless a schedule has put it there."""
        if STEP_COUNTER not in self.block.ir.vars:
            self.make_state(STEP_COUNTER, VarSpec((1,), VarType.INT64), 0)
            step = OpDesc(
                "increment", {"X": [STEP_COUNTER]}, {"Out": [STEP_COUNTER]}, {"step": 1.0}
            )
            self.block.ir.ops.insert(0, step)
