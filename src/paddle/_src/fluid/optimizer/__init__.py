"""The optimizers, each under a long name and a short one."""

from paddle._src.fluid.optimizer.adam import AdamaxOptimizer, AdamOptimizer, LambOptimizer
from paddle._src.fluid.optimizer.adaptive import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    DecayedAdagradOptimizer,
    FtrlOptimizer,
    RMSPropOptimizer,
)
from paddle._src.fluid.optimizer.averages import ExponentialMovingAverage, ModelAverage
from paddle._src.fluid.optimizer.base import Optimizer
from paddle._src.fluid.optimizer.compression import DGCMomentumOptimizer
from paddle._src.fluid.optimizer.sgd import (
    DpsgdOptimizer,
    LarsMomentumOptimizer,
    MomentumOptimizer,
    SGDOptimizer,
)
from paddle._src.fluid.optimizer.wrappers import LookaheadOptimizer, RecomputeOptimizer

Adadelta = AdadeltaOptimizer
Adagrad = AdagradOptimizer
Adam = AdamOptimizer
Adamax = AdamaxOptimizer
DecayedAdagrad = DecayedAdagradOptimizer
Dpsgd = DpsgdOptimizer
Ftrl = FtrlOptimizer
Lamb = LambOptimizer
LarsMomentum = LarsMomentumOptimizer
Momentum = MomentumOptimizer
RMSProp = RMSPropOptimizer
SGD = SGDOptimizer
