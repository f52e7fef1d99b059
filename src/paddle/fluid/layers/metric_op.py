"""The layers that 1.8.5 kept in `layers.metric_op`."""

from paddle import _src
from paddle._src.fluid.layers.metrics import accuracy, auc

__getattr__ = _src.module_getattr(__name__)
