"""Program to plan."""

from refluid.compiler.autodiff.gradient_flow import reached_variables
from refluid.compiler.codegen.python import Hook
from refluid.compiler.optimize import PASS_NAMES
from refluid.compiler.plan import CPU, Compiler, Options, Plan, optimized_graph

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
