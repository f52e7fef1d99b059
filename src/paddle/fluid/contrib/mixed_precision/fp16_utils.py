"""The two steps of mixed precision: casts and loss scaling."""

from paddle import _src
from paddle._src.fluid.contrib.mixed_precision.casting import rewrite_program
from paddle._src.fluid.contrib.mixed_precision.scaling import update_loss_scaling

__getattr__ = _src.module_getattr(__name__)
