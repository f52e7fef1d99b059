"""Loading and cropping pictures. They are arrays [height, width, 3] in B, G, R order, or grey."""

from paddle import _src
from paddle._src.dataset.image import *
from paddle._src.dataset.image import __all__

__getattr__ = _src.module_getattr(__name__)
