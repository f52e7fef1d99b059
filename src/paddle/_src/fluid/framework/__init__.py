"""Programs, blocks, operators and variables."""

from typing import Any

from paddle._src.fluid.framework.block import Block
from paddle._src.fluid.framework.builder import program_builder
from paddle._src.fluid.framework.defaults import (
    _get_var,
    default_main_program,
    default_startup_program,
    device_guard,
    name_scope,
    program_guard,
    switch_main_program,
    switch_startup_program,
)
from paddle._src.fluid.framework.flags import get_flags, set_flags
from paddle._src.fluid.framework.mode import _dygraph_tracer, in_dygraph_mode
from paddle._src.fluid.framework.operator import Operator
from paddle._src.fluid.framework.program import Program
from paddle._src.fluid.framework.var_base import ParamBase, VarBase
from paddle._src.fluid.framework.variable import Parameter, Variable, as_list, name_of
from paddle._src.fluid.framework.versions import require_version
from refluid.ir import VarType, grad_name
from refluid.runtime.places import cpu_places, cuda_places, is_compiled_with_cuda


def convert_np_dtype_to_dtype_(np_dtype: Any) -> VarType:
    """The type code of a NumPy dtype, or of its name."""
    return VarType.of(np_dtype)


def grad_var_name(var_name: str) -> str:
    """The name of a variable's gradient."""
    return grad_name(var_name)
