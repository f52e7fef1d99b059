"""The layers that 1.8.5 kept in `layers.ops`."""

from paddle import _src
from paddle._src.fluid.layers.math.activations import (
    abs,
    acos,
    asin,
    atan,
    ceil,
    cos,
    erf,
    exp,
    floor,
    gelu,
    hard_shrink,
    logsigmoid,
    reciprocal,
    round,
    rsqrt,
    sigmoid,
    sin,
    softplus,
    softshrink,
    softsign,
    sqrt,
    square,
    tanh,
    tanh_shrink,
    thresholded_relu,
)
from paddle._src.fluid.layers.math.reductions import cumsum

__getattr__ = _src.module_getattr(__name__)
