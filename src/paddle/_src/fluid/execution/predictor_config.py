"""Says where a predictor finds its model, and where it runs."""

import os
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from typing import Any

import torch

from paddle._src.refusals import unsupported
from refluid.errors import EnforceNotMet
from refluid.formats.paths import StrPath
from refluid.ops.math.bfloat16 import BFLOAT16_TYPES, allow_bfloat16, require_bfloat16
from refluid.runtime.inference_model import InferenceModel
from refluid.runtime.places import CPUPlace, CUDAPlace
from refluid.runtime.predictor import Predictor


def _switch(setting: str) -> Callable[..., None]:
    def switch(self: "AnalysisConfig", x: bool = True) -> None:
        self._switches[setting] = bool(x)

    return switch


def _state(setting: str, default: bool = False) -> Callable[..., bool]:
    return lambda self: self._switches.get(setting, default)


class Precision(IntEnum):
    """The number formats that TensorRT and Lite could be asked for."""

    Float32 = 0
    Int8 = 1
    Half = 2


class PassStrategy:
    """The names of the original's passes that a script has asked for. refluid runs its own."""

    def __init__(self, passes: Iterable[str] = ()) -> None:
        self.set_passes(passes)

    def set_passes(self, passes: Iterable[str]) -> None:
        self._passes = list(passes)

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [each for each in self._passes if each != name]


class AnalysisConfig:
    """Takes a model's folder, or its program file and its combined parameter file.

    The switches that tuned the original's engine are remembered and have no effect.
    """

    Precision = Precision
    Float32, Int8, Half = Precision

    def __init__(self, model: "StrPath | AnalysisConfig" = "", params_file: StrPath = "") -> None:
        self._model_dir = self._prog_file = self._params_file = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._pool_mb = 100
        self._threads: int | None = None
        self._passes = PassStrategy()
        self._bfloat16_types = BFLOAT16_TYPES
        self._switches: dict[str, bool] = {}
        if isinstance(model, AnalysisConfig):
            vars(self).update(vars(model), _switches=dict(model._switches))
            self._passes = PassStrategy(model._passes.all_passes())
        else:
            self.set_model(model, params_file)

    def set_model(self, model: StrPath, params_file: StrPath = "") -> None:
        self._model_dir = "" if params_file else os.fspath(model)
        self._prog_file = os.fspath(model) if params_file else ""
        self._params_file = os.fspath(params_file)

    def set_prog_file(self, path: StrPath) -> None:
        self._prog_file = os.fspath(path)

    def set_params_file(self, path: StrPath) -> None:
        self._params_file = os.fspath(path)

    def set_model_buffer(
        self, program: bytes, program_size: int, params: bytes, params_size: int
    ) -> None:
        self._buffers = (program[:program_size], params[:params_size])

    def model_dir(self) -> str:
        return self._model_dir

    def prog_file(self) -> str:
        return self._prog_file

    def params_file(self) -> str:
        return self._params_file

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0) -> None:
        self._gpu = CUDAPlace(device_id).get_device_id()
        self._pool_mb = memory_pool_init_size_mb

    def disable_gpu(self) -> None:
        self._gpu = None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_mb

    def fraction_of_gpu_memory_for_pool(self) -> float:
        """The share of the GPU's memory that was asked for. PyTorch takes only what it needs."""
        if self._gpu is None or CUDAPlace(self._gpu).device.type == "cpu":
            return 0.0
        return self._pool_mb * 2**20 / torch.cuda.get_device_properties(self._gpu).total_memory

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Use this many threads for each call, in place of PyTorch's setting."""
        self._threads = max(count, 1)

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1

    enable_profile = _switch("profile")
    disable_glog_info, glog_info_disabled = _switch("quiet"), _state("quiet")
    enable_memory_optim = _switch("memory")
    enable_mkldnn, mkldnn_enabled = _switch("mkldnn"), _state("mkldnn")
    switch_ir_debug = _switch("ir_debug")
    switch_ir_optim, ir_optim = _switch("ir"), _state("ir", True)
    switch_specify_input_names, specify_input_name = _switch("names"), _state("names")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("ops"), _state("ops", True)

    def enable_mkldnn_bfloat16(self) -> None:
        """Round the factors of matmuls and convolutions to bfloat16. The device must have it."""
        self._switches["bfloat16"] = True

    mkldnn_bfloat16_enabled = _state("bfloat16")

    def set_bfloat16_op(self, op_types: Collection[str]) -> None:
        """Keep bfloat16 to operators of these types. None at all stands for every type."""
        self._bfloat16_types = BFLOAT16_TYPES.intersection(op_types or BFLOAT16_TYPES)

    def delete_pass(self, name: str) -> None:
        self._passes.delete_pass(name)

    def pass_builder(self) -> PassStrategy:
        return self._passes

    def set_mkldnn_op(self, op_types: Collection[str]) -> None:
        """PyTorch chooses its own kernels."""

    def set_optim_cache_dir(self, path: StrPath) -> None:
        """There are no TensorRT engines to keep."""

    def set_mkldnn_cache_capacity(self, capacity: int = 0) -> None:
        """There is no such cache here."""

    @unsupported("enable_tensorrt_engine: give TensorRT the model from `refluid export`")
    def enable_tensorrt_engine(self, *args: Any, **kwargs: Any) -> None:
        """Not offered."""

    @unsupported("set_trt_dynamic_shape_info: give TensorRT the model from `refluid export`")
    def set_trt_dynamic_shape_info(
        self, disable_trt_plugin_fp16: Any = False, *args: Any, **kwargs: Any
    ) -> None:
        """Not offered."""

    @unsupported("enable_lite_engine: refluid has no Paddle Lite engine")
    def enable_lite_engine(self, *args: Any, **kwargs: Any) -> None:
        """Not offered."""

    tensorrt_engine_enabled, lite_engine_enabled = _state("tensorrt"), _state("lite")

    @unsupported("enable_quantizer: refluid has no MKL-DNN int8 engine: use contrib.slim")
    def enable_quantizer(self) -> None:
        """Not offered."""

    def to_native_config(self) -> "NativeConfig":
        config = NativeConfig()
        config.model_dir, config.prog_file = self._model_dir, self._prog_file
        config.param_file, config.specify_input_name = self._params_file, self.specify_input_name()
        config.use_gpu, config.device = self.use_gpu(), self.gpu_device_id()
        config.fraction_of_gpu_memory = self.fraction_of_gpu_memory_for_pool()
        config._threads = self._threads
        return config

    def load(self) -> Predictor:
        place = CPUPlace() if self._gpu is None else CUDAPlace(self._gpu)
        model = self._read_model()
        if self.mkldnn_bfloat16_enabled():
            require_bfloat16(place.device)
            for _, op in model.program.walk():
                if op.type in self._bfloat16_types:
                    allow_bfloat16(op)
        return Predictor(model, place.device, self._threads)

    def _read_model(self) -> InferenceModel:
        if self._buffers:
            return InferenceModel.from_bytes(*self._buffers)
        if self._model_dir:
            return InferenceModel.read(self._model_dir)
        if not (self._prog_file and self._params_file):
            raise EnforceNotMet("the config names no model: give it a folder, or two files")
        return InferenceModel.read_files(self._prog_file, self._params_file)


class NativeConfig:
    """The older configuration, with attributes in place of methods."""

    def __init__(self) -> None:
        self.model_dir = self.prog_file = self.param_file = ""
        self.use_gpu = self.specify_input_name = False
        self.device = 0
        self.fraction_of_gpu_memory = -1.0
        self._threads: int | None = None

    set_cpu_math_library_num_threads = AnalysisConfig.set_cpu_math_library_num_threads
    cpu_math_library_num_threads = AnalysisConfig.cpu_math_library_num_threads

    def as_analysis_config(self) -> AnalysisConfig:
        config = AnalysisConfig(self.model_dir or self.prog_file, self.param_file)
        config.switch_specify_input_names(self.specify_input_name)
        config._threads = self._threads
        if self.use_gpu:
            config.enable_use_gpu(0, self.device)
        return config
