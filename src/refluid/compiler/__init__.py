"""Program to plan."""

import refluid.backends  # noqa: F401  Its kernels register with the operators.
from refluid.compiler.autodiff.gradient_flow import reached_variables
from refluid.compiler.codegen.python import Hook
from refluid.compiler.optimize import CPU, PASS_NAMES, Options, optimized_graph
from refluid.compiler.plan import Compiler, Plan

__all__ = [
    "CPU",
    "PASS_NAMES",
    "Compiler",
    "Hook",
    "Options",
    "Plan",
    "optimized_graph",
    "reached_variables",
]
