"""Rewrites of whole programs."""

from paddle import _src
from paddle._src.fluid.legacy.removed import InferenceTranspiler, SimpleDistributeTranspiler
from paddle._src.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
)
from paddle._src.fluid.transpiler.memory_optimization_transpiler import (
    memory_optimize,
    release_memory,
)
from paddle._src.fluid.transpiler.ps_dispatcher import HashName, RoundRobin

__getattr__ = _src.module_getattr(__name__)
