"""The layers that 1.8.5 kept in `layers.tensor`."""

from paddle import _src
from paddle._src.fluid.layers.control_flow import tensor_array_to_tensor
from paddle._src.fluid.layers.math.elementwise import sums
from paddle._src.fluid.layers.math.linalg import kron, trace, tril, triu
from paddle._src.fluid.layers.math.reductions import (
    argmax,
    argmin,
    argsort,
    has_inf,
    has_nan,
    isfinite,
)
from paddle._src.fluid.layers.tensor.creation import (
    arange,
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
from paddle._src.fluid.layers.tensor.factories import eye, full, full_like, linspace
from paddle._src.fluid.layers.tensor.joining import concat
from paddle._src.fluid.layers.tensor.slicing import reverse

__getattr__ = _src.module_getattr(__name__)
