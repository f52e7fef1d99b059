"""An estimate of a program's memory, from its declared shapes."""

import math

from paddle._src.fluid.framework import Program, Variable
from paddle._src.fluid.layers.arguments import check_type
from refluid.ir import VarType


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """A low and a high estimate for all that the outermost block writes, and their unit."""
    check_type("memory_usage", "program", program, Program)
    if batch_size <= 0:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    block = program.global_block()
    written = {block.var(name) for op in block.ops for name in op.output_arg_names}
    total: float = sum(_bytes(var, batch_size) for var in written if var.type is VarType.LOD_TENSOR)
    unit = "B"
    for larger in ("KB", "MB"):
        if total > 1024:
            total, unit = total / 1024, larger
    return total * 1.05, total * 1.1, unit


def _bytes(var: Variable, batch_size: int) -> int:
    if var.shape.count(-1) > 1:
        raise ValueError(f"{var.name!r} has several axes of unknown size: {var.shape}")
    sizes = (batch_size if size < 0 else size for size in var.shape)
    return math.prod(sizes) * var.dtype.numpy.itemsize
