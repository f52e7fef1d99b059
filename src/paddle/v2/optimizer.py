"""Update rules, with their schedules, decay and averaging. Gradients are sums over the batch."""

from paddle import _src
from paddle._src.v2.optimizer import *
from paddle._src.v2.optimizer import __all__

__getattr__ = _src.module_getattr(__name__)
