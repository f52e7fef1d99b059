"""Training in float16."""

from paddle import _src
from paddle.fluid.contrib.mixed_precision import decorator, fp16_lists, fp16_utils
from paddle.fluid.contrib.mixed_precision.decorator import AutoMixedPrecisionLists, decorate

__getattr__ = _src.module_getattr(__name__)
