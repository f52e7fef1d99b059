"""A data set that is read by index."""

from paddle import _src
from paddle._src.fluid.data.sampling import Dataset

__getattr__ = _src.module_getattr(__name__)
