"""The quantizer of 2018, which edits a program in place."""

from typing import Any

from paddle._src.fluid.contrib.quantization.freezing import Freezer, convert_to_int8
from paddle._src.fluid.contrib.quantization.simulation import (
    CONVOLUTIONS,
    Inserter,
    data_inputs,
    require_among,
)
from paddle._src.fluid.execution.executor import global_scope
from paddle._src.fluid.framework import (
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.learning_rate_scheduler import autoincreased_step_counter
from refluid.errors import Unsupported
from refluid.ir import VarSpec
from refluid.ir.renaming import rename_in
from refluid.runtime import Scope

_TYPES = (*CONVOLUTIONS, "mul")


def _without_fusing(freeze: Any, fuse_bn: bool, /, *args: Any, **kwargs: Any) -> None:
    if fuse_bn:
        raise Unsupported("fuse_bn: batch norms are not folded into weights before rounding")
    freeze(*args, **kwargs)


class QuantizeTranspiler:
    """Quantizes convolutions and `mul`, with the options of `QuantizationTransformPass`."""

    def __init__(
        self,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
    ) -> None:
        kinds = activation_quantize_type, weight_quantize_type
        allowed = "abs_max", "range_abs_max", "moving_average_abs_max"
        require_among("a quantize_type", kinds, allowed, ValueError)
        self.weight_bits, self.activation_bits = weight_bits, activation_bits
        self.activation_quantize_type, self.weight_quantize_type = kinds
        self.window_size, self.moving_rate = window_size, moving_rate

    def training_transpile(
        self, program: Program | None = None, startup_program: Program | None = None
    ) -> None:
        """Round the inputs and weights. The startup program gets the scales' first values."""
        program = program or default_main_program()
        startup = (startup_program or default_startup_program()).global_block()
        outermost = program.global_block()
        weights = {each.name for each in outermost.all_parameters()}
        kinds = self.activation_quantize_type, self.weight_quantize_type
        bits = self.activation_bits, self.weight_bits

        def make_state(name: str, spec: VarSpec, value: float) -> None:
            declared: dict[str, Any] = {"name": name, "shape": spec.shape, "dtype": spec.dtype}
            if name.endswith(".scale"):
                outermost.create_parameter(**declared, trainable=False).stop_gradient = True
            else:
                outermost.create_var(**declared, persistable=True)
            if not startup.has_var(name):
                startup.create_var(**declared, persistable=True, initializer=Constant(value))

        if "range_abs_max" in kinds:
            with program_guard(program, startup.program):
                autoincreased_step_counter()
        for block in list(program.blocks):
            inserter = Inserter(block, make_state, False, self.moving_rate, self.window_size)
            for op in inserter.walk():
                for name in data_inputs(op) if op.type in _TYPES else ():
                    if name not in inserter.rounded:
                        options = kinds[name in weights], bits[name in weights]
                        inserter.rounded[name] = inserter.quantize_and_dequantize(
                            name, name, *options
                        )
                    rename_in(op.inputs, name, inserter.rounded[name])

    @accepts_earlier(
        ["program place fuse_bn scope"],
        handled={"fuse_bn": _without_fusing},
        kinds={"scope": (Scope, type(None))},
    )
    def freeze_program(self, program: Program, place: Any, scope: Scope | None = None) -> None:
        """What `QuantizationFreezePass` does, to a test program."""
        options = self.weight_bits, self.activation_bits, self.weight_quantize_type
        Freezer(
            program or default_main_program(), scope or global_scope(), place, *options
        ).freeze()

    def convert_to_int8(self, program: Program, place: Any, scope: Scope | None = None) -> None:
        """What `ConvertToInt8Pass` does, to a frozen program."""
        program = program or default_main_program()
        ops = [op for _, op in program.ir.walk() if op.type in _TYPES]
        for name in convert_to_int8(program, ops, scope or global_scope(), place):
            var = program.global_block().var(name)
            program.global_block().create_parameter(name=name, shape=var.shape, dtype=var.dtype)
