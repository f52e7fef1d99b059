"""Programs, blocks, operators and variables."""

from paddle.fluid import core, unique_name
from paddle.fluid.flags import get_flags, set_flags
from paddle.fluid.framework.block import Block
from paddle.fluid.framework.defaults import (
    _get_var,
    default_main_program,
    default_startup_program,
    device_guard,
    in_dygraph_mode,
    name_scope,
    program_guard,
    switch_main_program,
    switch_startup_program,
)
from paddle.fluid.framework.operator import Operator
from paddle.fluid.framework.program import Program
from paddle.fluid.framework.variable import Parameter, Variable, as_list, name_of
from paddle.fluid.framework.versions import require_version
from paddle.fluid.places import cpu_places, cuda_places, is_compiled_with_cuda
from refluid.ir import VarType
from refluid.ir import grad_name as grad_var_name

convert_np_dtype_to_dtype_ = VarType.of
