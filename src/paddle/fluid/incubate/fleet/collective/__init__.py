"""The fleet of workers without servers."""

from paddle import _src
from paddle._src.fluid.fleet.checkpoints import TrainStatus
from paddle._src.fluid.fleet.collective import Collective, DistributedStrategy

fleet = Collective()

__getattr__ = _src.module_getattr(__name__)
