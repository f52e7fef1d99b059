"""Programs, blocks, operators and variables."""

from paddle import _src
from paddle._src.fluid.framework import *
from paddle._src.fluid.framework import _dygraph_tracer, _get_var
from paddle._src.fluid.framework.defaults import _get_var as get_var
from paddle._src.fluid.framework.ir_graph import IrGraph, IrNode, IrOpNode, IrVarNode
from paddle._src.fluid.framework.layer_support import *
from paddle._src.fluid.framework.op_proto import OpProtoHolder, get_all_op_protos, load_op_library
from paddle._src.fluid.legacy.removed import GLOBALS as _GLOBALS
from paddle.fluid import core, unique_name
from refluid.runtime.places import cuda_pinned_places

__getattr__ = _src.module_getattr(__name__, _GLOBALS)
