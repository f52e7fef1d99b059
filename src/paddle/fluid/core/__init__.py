"""The names that the original's C++ extension gave to Python."""

from paddle.fluid.core import op_proto_and_checker_maker
from paddle.fluid.core.descriptions import BlockDesc, ProgramDesc, VarDesc
from paddle.fluid.core.op_description import OpDesc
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
    place_of,
)
from refluid.errors import EnforceNotMet, EOFException
from refluid.ir import AttrType
from refluid.runtime import LoDTensor, LoDTensorArray
from refluid.runtime import Scope as _Scope
from refluid.runtime import ScopeVariable as Variable

Tensor = LoDTensor
# Places belong to this layer, which the run time's tensor cannot import.
LoDTensor._place = place_of  # type: ignore[attr-defined]


def Scope() -> _Scope:
    """A new, empty scope. As in 1.8.5, this is a function and the class is `_Scope`."""
    return _Scope()
