"""The imperative mode.

These arguments mean the same for every layer:

Args:
    act: The name of an activation to apply to the result, such as "relu".
    dtype: The type of its parameters.
    name: What its result is called in a program.
"""

from paddle import _src
from paddle._src.fluid.dygraph.base import *
from paddle._src.fluid.dygraph.checkpoint import *
from paddle._src.fluid.dygraph.container import *
from paddle._src.fluid.dygraph.jit.traced_layer import *
from paddle._src.fluid.dygraph.jit.translator import *
from paddle._src.fluid.dygraph.layers import *
from paddle._src.fluid.dygraph.nn.convolution import *
from paddle._src.fluid.dygraph.nn.linear import *
from paddle._src.fluid.dygraph.nn.losses import *
from paddle._src.fluid.dygraph.nn.normalization import *
from paddle._src.fluid.dygraph.nn.pointwise import *
from paddle._src.fluid.dygraph.nn.structured import *
from paddle._src.fluid.dygraph.parallel import *
from paddle._src.fluid.layers.decays import *
from paddle.fluid.dygraph import (
    backward_strategy,
    base,
    checkpoint,
    container,
    jit,
    layer_object_helper,
    layers,
    learning_rate_scheduler,
    nn,
    parallel,
    tracer,
)

__getattr__ = _src.module_getattr(__name__)
