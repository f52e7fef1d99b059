"""The first values of parameters. Each initializer puts one operator in the startup program.

One argument means the same everywhere:

Args:
    seed: Fixes the random values. With 0, the program's `random_seed` does, unless it is 0 too.
"""

from paddle import _src
from paddle._src.fluid.framework.initializer import *

__getattr__ = _src.module_getattr(__name__)
