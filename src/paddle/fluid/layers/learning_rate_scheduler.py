"""Learning rates that change with the step. Give one to an optimizer as its `learning_rate`."""

from paddle import _src
from paddle._src.fluid.layers.learning_rate_scheduler import *
from paddle._src.fluid.layers.learning_rate_scheduler import (
    Variable,
    __all__,
    _decay_step_counter,
    default_main_program,
)

__getattr__ = _src.module_getattr(__name__)
