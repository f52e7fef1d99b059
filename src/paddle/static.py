"""PaddlePaddle 2's names for Fluid's programs, executors, saving and loading."""

from paddle import _src
from paddle._src.changeover.static import *
from paddle.fluid import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Executor,
    ParallelExecutor,
    Program,
    Variable,
    WeightNormParamAttr,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    device_guard,
    global_scope,
    gradients,
    load,
    load_program_state,
    name_scope,
    program_guard,
    scope_guard,
    set_program_state,
)
from paddle.fluid.backward import append_backward
from paddle.fluid.layers import Print, accuracy, create_global_var, create_parameter, py_func
from paddle.fluid.optimizer import ExponentialMovingAverage

__getattr__ = _src.module_getattr(__name__)
