"""The fleet of workers without servers."""

from paddle.fluid.incubate.fleet.collective.check_points import TrainStatus
from paddle.fluid.incubate.fleet.collective.workers import Collective, DistributedStrategy

fleet = Collective()
