"""The learning rates of dygraph mode."""

from paddle import _src
from paddle._src.fluid.layers.decays import *
from paddle._src.fluid.layers.decays import LearningRateDecay, __all__, _LearningRateEpochDecay

__getattr__ = _src.module_getattr(__name__)
