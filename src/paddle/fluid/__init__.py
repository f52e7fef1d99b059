"""The Fluid API."""

from paddle import _src
from paddle._src.fluid.data.data_feed_desc import DataFeedDesc
from paddle._src.fluid.data.data_feeder import DataFeeder
from paddle._src.fluid.data.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from paddle._src.fluid.dygraph.base import (
    disable_dygraph,
    disable_imperative,
    enable_dygraph,
    enable_imperative,
)
from paddle._src.fluid.dygraph.checkpoint import load_dygraph, save_dygraph
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.nn.convolution import *
from paddle._src.fluid.dygraph.nn.linear import *
from paddle._src.fluid.dygraph.nn.losses import *
from paddle._src.fluid.dygraph.nn.normalization import *
from paddle._src.fluid.dygraph.nn.pointwise import *
from paddle._src.fluid.dygraph.nn.structured import *
from paddle._src.fluid.execution.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from paddle._src.fluid.execution.executor import Executor, global_scope, scope_guard
from paddle._src.fluid.execution.executor import _switch_scope as switch_scope
from paddle._src.fluid.execution.parallel_executor import ParallelExecutor
from paddle._src.fluid.framework import (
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
from paddle._src.fluid.framework.backward import gradients
from paddle._src.fluid.framework.defaults import _get_var as get_var
from paddle._src.fluid.framework.flags import get_flags, set_flags
from paddle._src.fluid.framework.op_proto import load_op_library
from paddle._src.fluid.framework.param_attr import ParamAttr, WeightNormParamAttr
from paddle._src.fluid.io import load, load_program_state, save, set_program_state
from paddle._src.fluid.layers.input import embedding, one_hot
from paddle._src.fluid.legacy.inferencer import *
from paddle._src.fluid.legacy.removed import GLOBALS as _GLOBALS
from paddle._src.fluid.legacy.removed import (
    Go,
    InferenceTranspiler,
    Select,
    SimpleDistributeTranspiler,
    channel_close,
    channel_recv,
    channel_send,
    fetch_var,
    make_channel,
)
from paddle._src.fluid.legacy.trainer import *
from paddle.fluid import (
    average,
    backward,
    clip,
    compiler,
    core,
    data_feeder,
    dataloader,
    dataset,
    dygraph_grad_clip,
    dygraph_utils,
    evaluator,
    executor,
    framework,
    inferencer,
    initializer,
    input,
    io,
    layers,
    learning_rate_decay,
    lod_tensor,
    metrics,
    nets,
    optimizer,
    parallel_executor,
    param_attr,
    profiler,
    reader,
    recordio_writer,
    regularizer,
    trainer,
    unique_name,
)
from paddle.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    LoDTensorArray,
    Scope,
    Tensor,
)

# The function takes the place of the module of the same name, as it did in 1.8.5.
from paddle.fluid.data import data
from paddle.fluid.dataset import DatasetFactory, InMemoryDataset, QueueDataset
from paddle.fluid.transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
    memory_optimize,
    release_memory,
)
from refluid.runtime.places import CUDAPlace as GPUPlace
from refluid.runtime.places import (
    cpu_places,
    cuda_pinned_places,
    cuda_places,
    is_compiled_with_cuda,
)

__getattr__ = _src.module_getattr(__name__, _GLOBALS, starred=["contrib", "dygraph"])
