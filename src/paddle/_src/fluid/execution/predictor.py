"""The predictor, as serving code calls it."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.execution.paddle_tensor import PaddleDType, PaddleTensor
from paddle._src.fluid.execution.predictor_config import AnalysisConfig, NativeConfig
from paddle._src.fluid.framework import descriptions
from refluid.core.values import Ragged
from refluid.errors import FeedError, near_match
from refluid.formats.program import encode_program
from refluid.runtime import LoDTensor, Scope, as_fetched


def create_paddle_predictor(config: AnalysisConfig | NativeConfig) -> "AnalysisPredictor":
    """Load and compile the model that a configuration names."""
    if isinstance(config, NativeConfig):
        config = config.as_analysis_config()
    return AnalysisPredictor(config)


class _BoundTensors(threading.local):
    """The inputs and outputs of zero-copy calls. Each thread has its own."""

    def __init__(self) -> None:
        self.tensors: dict[str, LoDTensor] = {}
        self.results: dict[str, Ragged] = {}

    def __reduce__(self) -> tuple[type["_BoundTensors"], tuple[()]]:
        # A copy starts empty, as another thread does.
        return _BoundTensors, ()

    def __getitem__(self, name: str) -> LoDTensor:
        if name not in self.tensors:
            self.tensors[name] = LoDTensor()
        if name in self.results:
            self.tensors[name].assign(*self.results.pop(name))
        return self.tensors[name]


class ZeroCopyTensor:
    """A handle to an input or an output of a predictor."""

    def __init__(self, tensors: _BoundTensors, name: str) -> None:
        self._tensors, self._name = tensors, name

    def name(self) -> str:
        return self._name

    def reshape(self, shape: Sequence[int]) -> None:
        """Nothing to do: `copy_from_cpu` takes the shape of its array, as in the original."""

    def copy_from_cpu(self, array: np.ndarray) -> None:
        self._tensors[self._name].set(array)

    def copy_to_cpu(self) -> np.ndarray:
        return as_fetched(self._filled().__array__())

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        try:
            self._tensors[self._name].set_lod(lod)
        except FeedError as error:
            raise FeedError(f"the input {self._name!r} is wrong: {error}") from None

    def lod(self) -> list[list[int]]:
        return self._tensors[self._name].lod()

    def shape(self) -> list[int]:
        return self._tensors[self._name].shape()

    def type(self) -> PaddleDType:
        return PaddleDType(self._filled()._dtype().numpy)

    def _filled(self) -> LoDTensor:
        if not self._tensors[self._name]._is_initialized():
            raise FeedError(f"{self._name!r} has no value: this thread has not run the predictor")
        return self._tensors[self._name]


class AnalysisPredictor:
    """Threads may share one. Clones share its weights and its plan, and it can be pickled."""

    def __init__(self, config: AnalysisConfig) -> None:
        self._model = config.load()
        self._by_name = config.specify_input_name()
        self._tensors = _BoundTensors()

    def clone(self) -> "AnalysisPredictor":
        clone = copy.copy(self)
        clone._tensors = _BoundTensors()
        return clone

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """Predict. Inputs match by position, or by name after `switch_specify_input_names`."""
        model = self._model
        if len(inputs) != len(model.feeds):
            raise FeedError(f"the model takes the inputs {model.feeds}, but got {len(inputs)}")
        if self._by_name:
            named = {_known(tensor.name, model.feeds, "input"): tensor for tensor in inputs}
            inputs = [named[_known(name, list(named), "given tensor")] for name in model.feeds]
        results = model([tensor.as_feed(name) for name, tensor in zip(model.feeds, inputs)])
        self._tensors.results = dict(zip(model.fetches, results))
        return [PaddleTensor.of_result(name, *held) for name, held in zip(model.fetches, results)]

    def zero_copy_run(self) -> bool:
        """Predict from the input tensors that this thread has filled."""
        results = self._model([self._tensors[name] for name in self._model.feeds])
        self._tensors.results = dict(zip(self._model.fetches, results))
        return True

    def get_input_names(self) -> list[str]:
        return list(self._model.feeds)

    def get_output_names(self) -> list[str]:
        return list(self._model.fetches)

    def get_input_tensor(self, name: str) -> ZeroCopyTensor:
        return ZeroCopyTensor(self._tensors, _known(name, self._model.feeds, "input"))

    def get_output_tensor(self, name: str) -> ZeroCopyTensor:
        return ZeroCopyTensor(self._tensors, _known(name, self._model.fetches, "output"))

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        declared = self._model.program.blocks[0].vars
        return {name: list(declared[name].spec.shape) for name in self._model.feeds}

    def get_serialized_program(self) -> bytes:
        return encode_program(self._model.program)

    def program(self) -> Any:
        """The model's description, as `Program.desc` gives it."""
        return descriptions.ProgramDesc.viewing(self._model.program)

    def scope(self) -> Scope:
        return self._model.scope


def _known(name: str, names: list[str], role: str) -> str:
    if name not in names:
        raise FeedError(f"there is no {role} {name!r} among {names}.{near_match(name, names)}")
    return name
