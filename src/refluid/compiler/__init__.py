"""Program to plan."""

from refluid.compiler.codegen import Hook
from refluid.compiler.gradient_flow import reached_variables
from refluid.compiler.passes import PASS_NAMES
from refluid.compiler.plan import CPU, Compiler, Held, Options, Plan, optimised_graph

__all__ = [
    "CPU",
    "PASS_NAMES",
    "Compiler",
    "Held",
    "Hook",
    "Options",
    "Plan",
    "optimised_graph",
    "reached_variables",
]
