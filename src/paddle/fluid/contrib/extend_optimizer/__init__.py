"""Weight decay that is apart from the gradient, for any optimizer."""

from paddle import _src
from paddle.fluid.contrib.extend_optimizer.extend_optimizer_with_weight_decay import (
    extend_with_decoupled_weight_decay,
)

__getattr__ = _src.module_getattr(__name__)
