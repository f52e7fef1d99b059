"""The running sums behind the metrics of click models."""

from paddle import _src
from paddle._src.fluid.contrib.features import ctr_metric_bundle

__all__ = ["ctr_metric_bundle"]

__getattr__ = _src.module_getattr(__name__)
