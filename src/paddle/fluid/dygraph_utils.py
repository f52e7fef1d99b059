"""What the layers of dygraph mode were finished with."""

from paddle import _src
from paddle._src.fluid.dygraph.ops import _append_activation_in_dygraph, _append_bias_in_dygraph

__getattr__ = _src.module_getattr(__name__)
