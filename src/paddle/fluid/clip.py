"""Limits on gradients: on the parameters' before an update, or on any one as it flows back."""

from paddle import _src
from paddle._src.fluid.optimizer.clip import *
from paddle._src.fluid.optimizer.clip import (
    BaseErrorClipAttr,
    GradientClipBase,
    __all__,
    append_gradient_clip_ops,
)
from paddle._src.fluid.optimizer.clip import GradientClipByGlobalNorm as ClipByGlobalNorm
from paddle._src.fluid.optimizer.clip import GradientClipByNorm as ClipByNorm
from paddle._src.fluid.optimizer.clip import GradientClipByValue as ClipByValue

__getattr__ = _src.module_getattr(__name__)
