"""What a `Layer` builds with."""

from paddle import _src
from paddle._src.fluid.dygraph.layer_object_helper import LayerObjectHelper

__getattr__ = _src.module_getattr(__name__)
