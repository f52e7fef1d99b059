"""The Fluid API."""

from paddle.fluid import (
    average,
    backward,
    clip,
    compiler,
    core,
    data_feeder,
    dataloader,
    dataset,
    evaluator,
    executor,
    framework,
    initializer,
    io,
    layers,
    lod_tensor,
    metrics,
    nets,
    optimizer,
    parallel_executor,
    param_attr,
    profiler,
    reader,
    regularizer,
    unique_name,
)
from paddle.fluid.backward import gradients
from paddle.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from paddle.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    LoDTensorArray,
    Scope,
    Tensor,
)
from paddle.fluid.data_feeder import DataFeeder
from paddle.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from paddle.fluid.executor import Executor, global_scope, scope_guard
from paddle.fluid.flags import get_flags, set_flags
from paddle.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    device_guard,
    in_dygraph_mode,
    name_scope,
    program_guard,
    require_version,
)
from paddle.fluid.input import data, embedding, one_hot
from paddle.fluid.io import load, load_program_state, save, set_program_state
from paddle.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from paddle.fluid.parallel_executor import ParallelExecutor
from paddle.fluid.param_attr import ParamAttr, WeightNormParamAttr
from paddle.fluid.places import cpu_places, cuda_places, is_compiled_with_cuda
from paddle.fluid.transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
    memory_optimize,
    release_memory,
)

# isort: split
# The spellings of 2017 and 2018 go on top of everything above.
from paddle.fluid import legacy

legacy.install()
