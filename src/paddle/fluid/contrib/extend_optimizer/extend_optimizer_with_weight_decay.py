"""Weight decay that is apart from the gradient, for any optimizer."""

from paddle import _src
from paddle._src.fluid.optimizer.wrappers import (
    DecoupledWeightDecay,
    extend_with_decoupled_weight_decay,
)

__getattr__ = _src.module_getattr(__name__)
