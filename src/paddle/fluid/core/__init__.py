"""The names that the original's C++ extension gave to Python."""

from paddle import _src
from paddle._src.fluid.dygraph.base import BackwardStrategy
from paddle._src.fluid.dygraph.parallel import ParallelStrategy
from paddle._src.fluid.execution.paddle_tensor import PaddleBuf, PaddleDType, PaddleTensor
from paddle._src.fluid.execution.predictor import (
    AnalysisPredictor,
    ZeroCopyTensor,
    create_paddle_predictor,
)
from paddle._src.fluid.execution.predictor_config import AnalysisConfig, NativeConfig
from paddle._src.fluid.framework.build_info import *
from paddle._src.fluid.framework.descriptions import (
    BlockDesc,
    ProgramDesc,
    VarDesc,
    save_op_compatible_info,
)
from paddle._src.fluid.framework.graph import (
    Graph,
    Node,
    build_adjacency_list,
    graph_num,
    graph_safe_remove_nodes,
    has_circle,
    topology_sort,
)
from paddle._src.fluid.framework.op_description import OpDesc
from paddle._src.fluid.framework.op_proto import load_op_library
from paddle._src.fluid.framework.tracer import Tracer
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.legacy.recordio_writer import RecordIOWriter
from paddle.fluid.core import op_proto_and_checker_maker, ops
from refluid.errors import EnforceNotMet, EOFException
from refluid.ir import AttrType
from refluid.ir import VarType as DataType
from refluid.runtime import LoDTensor, LoDTensorArray
from refluid.runtime import Scope as _Scope
from refluid.runtime import ScopeVariable as Variable
from refluid.runtime.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    Place,
    get_cuda_device_count,
    is_compiled_with_cuda,
)
from refluid.runtime.places import CUDAPlace as GPUPlace
from refluid.runtime.places import is_compiled_with_cuda as is_compile_gpu
from refluid.runtime.views import SelectedRows

Tensor = LoDTensor


def Scope() -> _Scope:
    """A new, empty scope. As in 1.8.5, this is a function and the class is `_Scope`."""
    return _Scope()


__getattr__ = _src.module_getattr(__name__)
