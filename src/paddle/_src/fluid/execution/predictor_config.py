"""Says where a predictor finds its model, and where it runs."""

import os
from collections.abc import Callable
from typing import Any

from paddle._src.refusals import unsupported
from refluid.errors import EnforceNotMet
from refluid.formats.paths import StrPath
from refluid.runtime.inference_model import InferenceModel
from refluid.runtime.places import CPUPlace, CUDAPlace
from refluid.runtime.predictor import Predictor


def _switch(setting: str) -> Callable[..., None]:
    def switch(self: "AnalysisConfig", x: bool = True) -> None:
        self._switches[setting] = bool(x)

    return switch


def _state(setting: str, default: bool = False) -> Callable[..., bool]:
    return lambda self: self._switches.get(setting, default)


class AnalysisConfig:
    """Takes a model's folder, or its program file and its combined parameter file.

    The switches that tuned the original's engine are remembered and have no effect.
    """

    def __init__(self, model: "StrPath | AnalysisConfig" = "", params_file: StrPath = "") -> None:
        self._model_dir = self._prog_file = self._params_file = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._threads: int | None = None
        self._switches: dict[str, bool] = {}
        if isinstance(model, AnalysisConfig):
            vars(self).update(vars(model), _switches=dict(model._switches))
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

    def disable_gpu(self) -> None:
        self._gpu = None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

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

    def delete_pass(self, name: str) -> None:
        """The original's passes do not exist here, so there is none to delete."""

    def set_mkldnn_cache_capacity(self, capacity: int = 0) -> None:
        """There is no such cache here."""

    @unsupported("enable_tensorrt_engine: give TensorRT the model from `refluid export`")
    def enable_tensorrt_engine(self, *args: Any, **kwargs: Any) -> None:
        """Not offered."""

    @unsupported("enable_quantizer: refluid does not quantise models")
    def enable_quantizer(self) -> None:
        """Not offered."""

    def load(self) -> Predictor:
        place = CPUPlace() if self._gpu is None else CUDAPlace(self._gpu)
        return Predictor(self._read_model(), place.device, self._threads)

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

    def as_analysis_config(self) -> AnalysisConfig:
        config = AnalysisConfig(self.model_dir or self.prog_file, self.param_file)
        config.switch_specify_input_names(self.specify_input_name)
        if self.use_gpu:
            config.enable_use_gpu(0, self.device)
        return config
