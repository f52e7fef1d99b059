"""The built-in layers of dygraph mode."""

from paddle import _src
from paddle._src.fluid.dygraph.nn.convolution import *
from paddle._src.fluid.dygraph.nn.linear import *
from paddle._src.fluid.dygraph.nn.losses import *
from paddle._src.fluid.dygraph.nn.normalization import *
from paddle._src.fluid.dygraph.nn.pointwise import *
from paddle._src.fluid.dygraph.nn.structured import *
from paddle._src.fluid.dygraph.nn.structured import RowConv, SequenceConv

__getattr__ = _src.module_getattr(__name__)
