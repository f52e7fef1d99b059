"""The predictor, as serving code for PaddlePaddle 2 calls it."""

import copy
from enum import IntEnum
from typing import Any

from paddle._src.fluid.execution.paddle_tensor import PaddleDType as DataType
from paddle._src.fluid.execution.predictor import AnalysisPredictor
from paddle._src.fluid.execution.predictor import ZeroCopyTensor as Tensor
from paddle._src.fluid.execution.predictor_config import AnalysisConfig
from paddle._src.fluid.execution.predictor_config import Precision as PrecisionType
from paddle._src.refusals import refuses, unsupported
from paddle._src.version import full_version
from refluid.backends.cpu.jit.recorder import release_arenas
from refluid.errors import Unsupported

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]


class PlaceType(IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1


class Config(AnalysisConfig):
    """Takes NAME.pdmodel and NAME.pdiparams, or the folder of a Fluid model.

    The switches that tuned PaddlePaddle's engine are remembered and have no effect.
    """

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        if precision_mode != PrecisionType.Float32:
            raise Unsupported("enable_use_gpu: precision_mode must be Float32")
        super().enable_use_gpu(memory_pool_init_size_mb, device_id)

    def disable_mkldnn(self) -> None:
        self._switches["mkldnn"] = False

    def disable_mkldnn_fc_passes(self) -> None:
        """refluid runs its own passes."""

    def enable_new_executor(self, x: bool = True) -> None:
        """There is one executor."""

    @unsupported("enable_mkldnn_int8: the predictor computes in the model's own precision")
    def enable_mkldnn_int8(self, mkldnn_int8_enabled_op_types: Any = None) -> None:
        """Not offered."""

    @unsupported("enable_onnxruntime: give ONNX Runtime the model from `refluid export`")
    def enable_onnxruntime(self) -> None:
        """Not offered."""

    def summary(self) -> str:
        """The model's files and its device, a line each."""
        settings = {
            "model_dir": self.model_dir(),
            "model_file": self.prog_file(),
            "params_file": self.params_file(),
            "use_gpu": str(self.use_gpu()).lower(),
        }
        return "\n".join(f"{name}: {value}" for name, value in settings.items() if value)


class Predictor:
    """Fill each input's handle, call `run`, and read each output's handle.

    Threads may share one, as each has its own inputs and outputs.
    """

    def __init__(self, config: AnalysisConfig) -> None:
        self._predictor = AnalysisPredictor(config)

    def get_input_names(self) -> list[str]:
        return self._predictor.get_input_names()

    def get_output_names(self) -> list[str]:
        return self._predictor.get_output_names()

    def get_input_handle(self, name: str) -> Tensor:
        return self._predictor.get_input_tensor(name)

    def get_output_handle(self, name: str) -> Tensor:
        return self._predictor.get_output_tensor(name)

    @refuses("inputs", "run takes no paddle.Tensor: fill each input's handle with copy_from_cpu")
    def run(self, inputs: Any = None) -> None:
        self._predictor.zero_copy_run()

    def clone(self) -> "Predictor":
        """Another predictor on the same weights."""
        clone = copy.copy(self)
        clone._predictor = self._predictor.clone()
        return clone

    def clear_intermediate_tensor(self) -> None:
        """A run keeps none."""

    def try_shrink_memory(self) -> int:
        """Free the working memory that large runs on the CPU keep, and give its bytes."""
        return release_arenas()


class PredictorPool:
    """So many predictors that share one model's weights."""

    def __init__(self, config: AnalysisConfig, size: int = 1) -> None:
        if size < 1:
            raise ValueError(f"a PredictorPool needs a size of 1 or more, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve


def create_predictor(config: AnalysisConfig) -> Predictor:
    """Load and compile the model that a configuration names."""
    return Predictor(config)


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return dtype.value.itemsize


def get_version() -> str:
    return f"version: {full_version}\n"
