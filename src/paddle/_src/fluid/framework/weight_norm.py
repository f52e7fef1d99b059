"""Weight normalisation: a weight that is trained as a length `g` and a direction `v`."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import (
    Block,
    Variable,
    default_main_program,
    default_startup_program,
)
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.param_attr import WeightNormParamAttr


def normalized_weight(attr: WeightNormParamAttr, shape: Sequence[int], dtype: Any) -> Variable:
    """`g * v / |v|`. At first `g` is `|v|`, so the weight is what the initializer drew."""
    require_static("WeightNormParamAttr")
    rank = len(shape)
    if attr.dim is not None and not -rank <= attr.dim < rank:
        raise ValueError(f"dim={attr.dim} is not an axis of {attr.name!r}, of shape {list(shape)}")
    summed = [axis for axis in range(rank) if attr.dim is None or axis != attr.dim % rank]
    g_shape = [1 if axis in summed else size for axis, size in enumerate(shape)]
    prefix = f"{attr.name}.weight_norm"

    def declare(block: Block, suffix: str, sizes: Sequence[int], filled: bool = False) -> Variable:
        options = attr._to_kwargs(with_initializer=filled) | {"name": f"{attr.name}_{suffix}"}
        return block.create_parameter(shape=sizes, dtype=dtype, **options)

    def norm(block: Block, v: Variable, out: Variable | None = None) -> Variable:
        squares = emit_in(block, "square", prefix, X=v)
        if summed:
            squares = emit_in(block, "reduce_sum", prefix, X=squares, dim=summed, keep_dim=True)
        return emit_in(block, "sqrt", prefix, X=squares, Out=out)

    startup = default_startup_program().global_block()
    g, v = declare(startup, "g", g_shape), declare(startup, "v", shape, filled=True)
    norm(startup, v, out=g)

    main = default_main_program().current_block()
    g, v = declare(main, "g", g_shape), declare(main, "v", shape)
    stretch = emit_in(main, "elementwise_div", prefix, X=g, Y=norm(main, v))
    weight = emit_in(main, "elementwise_mul", prefix, X=v, Y=stretch)
    WeightNormParamAttr.params_with_weight_norm.append(weight)
    return weight
