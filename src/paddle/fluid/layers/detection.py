"""Layers that find boxes in images, and that train and score such detectors."""

from paddle import _src
from paddle._src.fluid.layers.detection import *
from paddle._src.fluid.layers.detection import __all__, detection_map

__getattr__ = _src.module_getattr(__name__)
