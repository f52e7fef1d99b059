"""Makes a program part of a job of several processes."""

from paddle import _src
from paddle._src.fluid.transpiler.distribute_transpiler import *
from paddle._src.fluid.transpiler.distribute_transpiler import (
    DistributedMode,
    ServerRuntimeConfig,
    __all__,
)

__getattr__ = _src.module_getattr(__name__)
