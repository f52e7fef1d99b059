"""The order in which a data set is read."""

from paddle import _src
from paddle._src.fluid.data.sampling import BatchSampler, Dataset

__getattr__ = _src.module_getattr(__name__)
