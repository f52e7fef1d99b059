"""Metrics. A trainer reports each evaluator whose inputs are all in its network."""

from paddle import _src
from paddle._src.v2.evaluator import *

__getattr__ = _src.module_getattr(__name__)
