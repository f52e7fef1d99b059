"""Learning rates that change with the step. Give one to an optimizer as its `learning_rate`."""

from paddle import _src
from paddle._src.fluid.layers.learning_rate_scheduler import *
from paddle._src.fluid.layers.learning_rate_scheduler import __all__
from paddle._src.fluid.layers.learning_rate_scheduler import Variable, default_main_program, _decay_step_counter

__getattr__ = _src.module_getattr(__name__)
