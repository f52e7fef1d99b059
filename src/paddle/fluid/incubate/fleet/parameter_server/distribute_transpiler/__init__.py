"""The fleet whose scripts have workers and parameter servers."""

from paddle import _src
from paddle._src.fluid.fleet.parameter_server import DistributedTranspiler
from paddle._src.fluid.fleet.strategies import *
from paddle.fluid.transpiler import DistributeTranspilerConfig

fleet = DistributedTranspiler()

__getattr__ = _src.module_getattr(__name__)
