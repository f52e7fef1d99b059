"""PaddlePaddle 2's names for the predictor."""

from paddle import _src
from paddle._src.changeover.inference import *

__getattr__ = _src.module_getattr(__name__)
