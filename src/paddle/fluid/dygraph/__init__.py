"""The imperative mode."""

from paddle import _src
from paddle._src.fluid.dygraph.base import *
from paddle._src.fluid.dygraph.container import *
from paddle._src.fluid.dygraph.layers import *
from paddle.fluid.dygraph import (
    backward_strategy,
    base,
    container,
    layer_object_helper,
    layers,
    tracer,
)

__getattr__ = _src.module_getattr(__name__)
