"""The PaddlePaddle release whose interface this package offers."""

from paddle import _src
from paddle._src.version import *

__getattr__ = _src.module_getattr(__name__)
