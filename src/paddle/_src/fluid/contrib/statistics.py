"""Counts of a program's operators, and of their parameters and arithmetic."""

import math
from collections import Counter

from paddle._src.fluid.framework import Operator, Program

Counts = list[tuple[str, int]]
Shape = tuple[int, ...]
_ACTIVATIONS = ("leaky_relu", "prelu", "relu", "sigmoid", "tanh")


def op_freq_statistic(program: Program) -> tuple[Counts, Counts]:
    """How often each type of operator occurs, and each pair "writer->reader", commonest first.

    Only the outermost block counts, and parameters are left out as inputs and as outputs.
    """
    if not isinstance(program, Program):
        raise TypeError(f"op_freq_statistic takes a Program, not {type(program).__name__}")
    block = program.global_block()
    parameters = {each.name for each in block.all_parameters()}
    singles: Counter[str] = Counter()
    pairs: Counter[str] = Counter()
    writers: dict[str, str] = {}
    for op in block.ops:
        pairs.update(f"{writers[n]}->{op.type}" for n in op.input_arg_names if n in writers)
        if written := set(op.output_arg_names) - parameters:
            singles[op.type] += 1
            writers |= dict.fromkeys(written, op.type)
    return singles.most_common(), pairs.most_common()


def summary(main_prog: Program) -> None:
    """Print the parameters and the floating-point operations for one sample, by operator.

    It counts 2-D convolutions and pooling, `fc`, batch norm and five common activations.
    """
    ops = (op for block in main_prog.blocks for op in block.ops)
    costs = [(op.type, *cost) for op in ops if (cost := _cost(op))]
    rows: list[tuple[str, ...]] = [("No.", "TYPE", "INPUT", "OUTPUT", "PARAMs", "FLOPs")]
    rows += (tuple(map(str, (index, *cost))) for index, cost in enumerate(costs))
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  ".join(map(str.rjust, row, widths)))
    parameters, flops = sum(cost[3] for cost in costs), sum(cost[4] for cost in costs)
    print(f"Total PARAMs: {parameters}({parameters / 1e6:.4f}M)")
    print(f"Total FLOPs: {flops}({flops / 1e9:.2f}G)")


def _cost(op: Operator) -> tuple[Shape, Shape, int, int] | None:
    """The shapes of a sample before and after, the parameters and the operations."""

    def shape(names: list[str]) -> Shape:
        return tuple(op.block._var_recursive(names[0]).shape)

    if op.type in ("conv2d", "depthwise_conv2d"):
        x, out = shape(op.input("Input"))[1:], shape(op.output("Output"))[1:]
        filters = shape(op.input("Filter"))
        return x, out, math.prod(filters), 2 * math.prod(out) * math.prod(filters[1:])
    if op.type not in ("batch_norm", "mul", "pool2d", *_ACTIVATIONS):
        return None
    x = shape(op.input("X"))[1:]
    if op.type == "batch_norm":
        return x, x, 2 * shape(op.input("Scale"))[0], 2 * math.prod(x)
    out = shape(op.output("Out"))[1:]
    if op.type == "pool2d":
        return x, out, 0, math.prod(out) * math.prod(op.attr("ksize"))
    if op.type == "mul":
        # As in 1.8.5, the bias counts as one parameter and a multiply-add as one operation.
        weights = math.prod(shape(op.input("Y")))
        return (x, out, weights + 1, weights) if "fc" in op.output("Out")[0] else None
    return x, out, int(op.type == "prelu"), math.prod(x)
