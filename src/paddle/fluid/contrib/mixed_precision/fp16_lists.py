"""Which operators run in float16."""

from paddle import _src
from paddle._src.fluid.contrib.mixed_precision.lists import (
    AutoMixedPrecisionLists,
    black_list,
    gray_list,
    white_list,
)

__getattr__ = _src.module_getattr(__name__)
