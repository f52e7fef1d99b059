"""Rewrites of whole programs."""

from paddle.fluid.transpiler.memory_optimization_transpiler import memory_optimize, release_memory
