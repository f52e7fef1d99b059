"""Weight decay, as terms added to gradients."""

from paddle import _src
from paddle._src.fluid.framework.regularizer import *
from paddle._src.fluid.framework.regularizer import (
    WeightDecayRegularizer,
    __all__,
    append_regularization_ops,
)

__getattr__ = _src.module_getattr(__name__)
