"""The first home of the schedules, where they could take the script's own `global_step`."""

from paddle import _src
from paddle._src.fluid.legacy.learning_rate_decay import *
from paddle._src.fluid.legacy.learning_rate_decay import __all__

__getattr__ = _src.module_getattr(__name__)
