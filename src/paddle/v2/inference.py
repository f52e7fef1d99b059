"""Runs a trained network."""

from paddle import _src
from paddle._src.v2.inference import *
from paddle._src.v2.inference import __all__

__getattr__ = _src.module_getattr(__name__)
