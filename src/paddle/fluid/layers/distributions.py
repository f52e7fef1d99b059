"""Probability distributions, whose methods are layers."""

from paddle import _src
from paddle._src.fluid.layers.distributions import *
from paddle._src.fluid.layers.distributions import Distribution, __all__

__getattr__ = _src.module_getattr(__name__)
