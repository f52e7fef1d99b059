"""How a loader makes a batch of samples."""

from paddle import _src
from paddle._src.fluid.reader.loader import default_collate_fn

__getattr__ = _src.module_getattr(__name__)
