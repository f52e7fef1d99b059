"""`core`, under the name of the original's build for processors without AVX."""

from paddle import _src
from paddle.fluid.core import *

__getattr__ = _src.module_getattr(__name__)
