"""The fleet whose scripts have workers and parameter servers."""

from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.roles import (
    DistributedTranspiler,
)
from paddle.fluid.transpiler import DistributeTranspilerConfig

fleet = DistributedTranspiler()
