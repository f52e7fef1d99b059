"""The optimizers, each under a long name and a short one.

One argument means the same everywhere:

Args:
    name: A prefix for the names of the variables that it creates.
"""

from paddle import _src
from paddle._src.fluid.optimizer import *

__getattr__ = _src.module_getattr(__name__)
