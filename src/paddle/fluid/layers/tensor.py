"""The layers that 1.8.5 kept in `layers.tensor`."""

from paddle.fluid.layers.arithmetic import sums
from paddle.fluid.layers.control_flow import tensor_array_to_tensor
from paddle.fluid.layers.joining import concat
from paddle.fluid.layers.reductions import argmax, argmin, argsort, has_inf, has_nan, isfinite
from paddle.fluid.layers.slicing import reverse
from paddle.fluid.layers.variables import (
    assign,
    cast,
    create_global_var,
    create_parameter,
    create_tensor,
    diag,
    fill_constant,
    fill_constant_batch_size_like,
    ones,
    ones_like,
    range,
    zeros,
    zeros_like,
)
