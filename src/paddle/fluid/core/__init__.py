"""The names that the original's C++ extension gave to Python."""

from paddle.fluid.core import op_proto_and_checker_maker
from paddle.fluid.core.descriptions import VarDesc
from paddle.fluid.core.paddle_tensor import PaddleBuf, PaddleDType, PaddleTensor
from paddle.fluid.core.predictor import AnalysisPredictor, ZeroCopyTensor, create_paddle_predictor
from paddle.fluid.core.predictor_config import AnalysisConfig, NativeConfig
from paddle.fluid.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    Place,
    get_cuda_device_count,
    is_compiled_with_cuda,
)
from refluid.errors import EnforceNotMet, EOFException
from refluid.ir import AttrType
from refluid.runtime import LoDTensor, LoDTensorArray, Scope
from refluid.runtime import ScopeVariable as Variable

Tensor = LoDTensor
_Scope = Scope
