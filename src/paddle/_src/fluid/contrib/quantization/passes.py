"""The passes that quantize an `IrGraph`. Each `apply` edits the graph and returns it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from paddle._src.fluid.contrib.quantization.freezing import Freezer, convert_to_int8
from paddle._src.fluid.contrib.quantization.simulation import (
    CONVOLUTIONS,
    DEQUANTIZERS,
    OUT_SCALE_TYPES,
    QUANTIZERS,
    Inserter,
    data_inputs,
    read,
    require_among,
    result_of,
    state_in_scope,
)
from paddle._src.fluid.contrib.quantization.user_functions import UserFunctions
from paddle._src.fluid.framework import Program
from paddle._src.fluid.framework.ir_graph import IrGraph
from refluid.ir import OpDesc, Role
from refluid.ir.renaming import rename_in
from refluid.ops.nn.quantization import max_level
from refluid.runtime import Scope

_Function = Callable[..., Any] | None


@contextmanager
def _rewriting(graph: IrGraph) -> Iterator[Program]:
    if not isinstance(graph, IrGraph):
        raise AssertionError(f"a pass takes an IrGraph, not {type(graph).__name__}")
    with graph.graph._rewriting() as program:
        yield program


def _in_skipped_scope(op: OpDesc, skip_pattern: str | Sequence[str] | None) -> bool:
    patterns = [skip_pattern] if isinstance(skip_pattern, str) else skip_pattern or ()
    return any(pattern in op.attrs.get("op_namescope", "/") for pattern in patterns)


def _require_scope_and_place(scope: Scope | None, place: Any) -> None:
    if scope is None or place is None:
        raise AssertionError("this pass needs a scope and a place")


class QuantizationTransformPass:
    """Rounds the inputs and weights of convolutions and products, for training with the error.

    Args:
        scope, place: Where the scales that it adds get their first values.
        activation_quantize_type, weight_quantize_type: How the scale is found: "abs_max" of this
            step, "range_abs_max" over `window_size` steps, or "moving_average_abs_max" at
            `moving_rate`. Weights may also be "channel_wise_abs_max".
        skip_pattern: Operators whose `name_scope` contains one of these are left alone.
        weight_preprocess_func, act_preprocess_func: Layers to apply to a variable before rounding.
        weight_quantize_func, act_quantize_func: Layers to apply in the place of rounding.
        optimizer_func, executor: They train and initialize the parameters of those layers.
    """

    _supported_quantizable_op_type: ClassVar = [*CONVOLUTIONS, "mul", "matmul"]

    def __init__(
        self,
        scope: Scope | None = None,
        place: Any = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
        skip_pattern: str | Sequence[str] = ("skip_quant",),
        quantizable_op_type: Sequence[str] = (*CONVOLUTIONS, "mul"),
        weight_quantize_func: _Function = None,
        act_quantize_func: _Function = None,
        weight_preprocess_func: _Function = None,
        act_preprocess_func: _Function = None,
        optimizer_func: _Function = None,
        executor: Any = None,
    ) -> None:
        if activation_quantize_type == "channel_wise_abs_max":
            raise AssertionError("channel_wise_abs_max is only for weights")
        kinds = activation_quantize_type, weight_quantize_type
        require_among("a quantize_type", kinds, list(QUANTIZERS), ValueError)
        supported = self._supported_quantizable_op_type
        require_among("a quantizable_op_type", quantizable_op_type, supported, AssertionError)
        self._scope, self._place = scope, place
        self._window_size, self._moving_rate = window_size, moving_rate
        self._skip_pattern, self._quantizable_ops = skip_pattern, quantizable_op_type
        self._optimizer, self._exe = optimizer_func, executor
        # Each of these is for an activation, and then for a weight.
        self._kinds, self._bits = kinds, (activation_bits, weight_bits)
        self._preprocess = act_preprocess_func, weight_preprocess_func
        self._quantize = act_quantize_func, weight_quantize_func
        for bits in self._bits:
            max_level(bits)

    def apply(self, graph: IrGraph) -> IrGraph:
        with _rewriting(graph) as program:
            block = program.global_block()
            state = state_in_scope(block, self._scope, self._place)
            inserter = Inserter(block, state, graph.is_test(), self._moving_rate, self._window_size)
            functions = UserFunctions(block, self._scope, self._exe, self._optimizer)
            if not graph.is_test() and "range_abs_max" in self._kinds:
                inserter.count_steps()
            for op in inserter.walk():
                if op.type in self._quantizable_ops and not self._skips(op, inserter):
                    op.attrs["quantization_type"] = "qat_with_weight"
                    for name in data_inputs(op):
                        if name not in inserter.rounded:
                            inserter.rounded[name] = self._round(name, op, inserter, functions)
                        rename_in(op.inputs, name, inserter.rounded[name])
            functions.train()
        return graph

    def _skips(self, op: OpDesc, inserter: Inserter) -> bool:
        if _in_skipped_scope(op, self._skip_pattern):
            op.attrs["skip_quant"] = True
        weighted = any(inserter.var(name).persistable for name in data_inputs(op))
        done = op.attrs.get("quantization_type", "").startswith("qat_")
        return op.attrs.get("skip_quant") or done or not (weighted or op.type in CONVOLUTIONS)

    def _round(self, name: str, op: OpDesc, inserter: Inserter, functions: UserFunctions) -> str:
        x, side = name, int(inserter.var(name).persistable)
        if preprocess := self._preprocess[side]:
            x = functions.call(preprocess, x)
        if quantize := self._quantize[side]:
            return functions.call(quantize, x)
        kind = self._kinds[side]
        if kind == "channel_wise_abs_max" and op.type not in CONVOLUTIONS:
            kind = "abs_max"
        return inserter.quantize_and_dequantize(x, name, kind, self._bits[side])


class AddQuantDequantPass:
    """Rounds the inputs of operators that have no weights, by moving averages of their scales.

    Args:
        is_full_quantized: Take every type that it can, in the place of `quantizable_op_type`.
    """

    _activation_type: ClassVar = ["relu", "relu6", "leaky_relu", "tanh", "swish"]
    _supported_quantizable_op_type: ClassVar = [
        *("pool2d", "elementwise_add", "concat", "softmax", "argmax", "transpose", "equal"),
        *("gather", "greater_equal", "greater_than", "less_equal", "less_than", "mean"),
        *("not_equal", "reshape", "reshape2", "bilinear_interp", "nearest_interp"),
        *("trilinear_interp", "slice", "squeeze", "elementwise_sub", "mul", "matmul"),
        *_activation_type,
    ]

    def __init__(
        self,
        scope: Scope | None = None,
        place: Any = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        skip_pattern: str | Sequence[str] = ("skip_quant",),
        quantizable_op_type: Sequence[str] = ("elementwise_add", "pool2d"),
        is_full_quantized: bool = False,
    ) -> None:
        supported = self._supported_quantizable_op_type
        self._quantizable_op_type = types = supported if is_full_quantized else quantizable_op_type
        require_among("a quantizable_op_type", types, supported, AssertionError)
        _require_scope_and_place(scope, place)
        self._scope, self._place, self._skip_pattern = scope, place, skip_pattern
        self._moving_rate, self._quant_bits = moving_rate, quant_bits

    def apply(self, graph: IrGraph) -> IrGraph:
        with _rewriting(graph) as program:
            block = program.global_block()
            state = state_in_scope(block, self._scope, self._place)
            inserter = Inserter(block, state, graph.is_test(), self._moving_rate)
            for op in inserter.walk():
                if op.type in self._quantizable_op_type and not self._skips(op, inserter):
                    op.attrs["quantization_type"] = "qat_without_weight"
                    op.attrs["activation_bits"] = self._quant_bits
                    for name in data_inputs(op):
                        if name not in inserter.rounded:
                            inserter.rounded[name] = inserter.round(name, self._quant_bits)
                        rename_in(op.inputs, name, inserter.rounded[name])
        return graph

    def _skips(self, op: OpDesc, inserter: Inserter) -> bool:
        inputs = map(inserter.var, data_inputs(op))
        return (
            bool(op.role & ~Role.Loss)
            or _in_skipped_scope(op, self._skip_pattern)
            or op.attrs.get("quantization_type", "").startswith("qat_")
            or any(var.persistable or not var.spec.dtype.is_floating for var in inputs)
        )


class QuantizationFreezePass:
    """Makes a test graph multiply whole numbers, and rescale each product afterwards.

    The weights in `scope` are overwritten with their levels. The bits and the type must be those
    that `QuantizationTransformPass` had. `quantizable_op_type` is not needed: the graph tells.
    """

    def __init__(
        self,
        scope: Scope,
        place: Any,
        weight_bits: int = 8,
        activation_bits: int = 8,
        weight_quantize_type: str = "abs_max",
        quantizable_op_type: Sequence[str] | None = None,
    ) -> None:
        _require_scope_and_place(scope, place)
        require_among("weight_quantize_type", [weight_quantize_type], list(QUANTIZERS), ValueError)
        self._options = scope, place, weight_bits, activation_bits, weight_quantize_type

    def apply(self, graph: IrGraph) -> IrGraph:
        with _rewriting(graph) as program:
            Freezer(program, *self._options).freeze()
        return graph


class ConvertToInt8Pass:
    """Stores a frozen graph's weights as int8, for Paddle Lite. The result is only for saving."""

    def __init__(
        self, scope: Scope, place: Any, quantizable_op_type: Sequence[str] | None = None
    ) -> None:
        _require_scope_and_place(scope, place)
        self._scope, self._place = scope, place

    def apply(self, graph: IrGraph) -> IrGraph:
        with _rewriting(graph) as program:
            ops = program.ir.blocks[0].ops
            marked = [op for op in ops if op.attrs.get("quantization_type") == "qat_with_weight"]
            convert_to_int8(program, marked, self._scope, self._place)
        return graph


class TransformForMobilePass:
    """Renames a frozen graph's operators as Paddle Mobile knew them. It is then only for saving."""

    def apply(self, graph: IrGraph) -> IrGraph:
        names = dict.fromkeys(QUANTIZERS.values(), "quantize")
        names |= dict.fromkeys(DEQUANTIZERS, "dequantize")
        with _rewriting(graph) as program:
            for op in program.ir.blocks[0].ops:
                op.type = names.get(op.type, op.type)
        return graph


class OutScaleForTrainingPass:
    """Keeps a moving average of the greatest magnitude of each common operator's result."""

    def __init__(
        self, scope: Scope | None = None, place: Any = None, moving_rate: float = 0.9
    ) -> None:
        self._scope, self._place, self._moving_rate = scope, place, moving_rate

    def apply(self, graph: IrGraph) -> IrGraph:
        with _rewriting(graph) as program:
            block = program.global_block()
            state = state_in_scope(block, self._scope, self._place)
            inserter = Inserter(block, state, graph.is_test(), self._moving_rate)
            results = {result_of(op): op for op in _with_thresholds(program)}
            previous = None
            for op in inserter.walk():
                if previous:
                    inserter.observe(previous)
                observed = op.type in OUT_SCALE_TYPES and results.get(result_of(op)) is op
                previous = result_of(op) if observed else None
            if previous:
                inserter.observe(previous)
        return graph


class OutScaleForInferencePass:
    """Copies the averages of `OutScaleForTrainingPass` into each operator's `out_threshold`."""

    def __init__(self, scope: Scope | None = None) -> None:
        self._scope = scope

    def apply(self, graph: IrGraph) -> IrGraph:
        if self._scope is None:
            raise AssertionError("this pass needs a scope")
        with _rewriting(graph) as program:
            for op in _with_thresholds(program):
                op.attrs["out_threshold"] = read(self._scope, f"{result_of(op)}@scale").item()
        return graph


def _with_thresholds(program: Program) -> list[OpDesc]:
    block = program.ir.blocks[0]
    ops = (op for op in block.ops if op.type in OUT_SCALE_TYPES and not op.role & ~Role.Loss)
    return [op for op in ops if block.vars[result_of(op)].spec.dtype.is_floating]
