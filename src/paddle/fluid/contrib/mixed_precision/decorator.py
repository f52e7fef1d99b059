"""The optimizer that scales the loss."""

from paddle import _src
from paddle._src.fluid.contrib.mixed_precision.casting import rewrite_program
from paddle._src.fluid.contrib.mixed_precision.lists import AutoMixedPrecisionLists
from paddle._src.fluid.contrib.mixed_precision.scaling import (
    OptimizerWithMixedPrecision,
    decorate,
    update_loss_scaling,
)

__getattr__ = _src.module_getattr(__name__)
