"""Scores that are gathered in Python, from the values that batches fetch.

One argument means the same everywhere:

Args:
    name: What `str` gives for the metric. With None it is the name of its class.
"""

from paddle import _src
from paddle._src.fluid.metrics.accumulators import *
from paddle._src.fluid.metrics.accumulators import __all__

__getattr__ = _src.module_getattr(__name__)
