"""Serves an inference model."""

from collections.abc import Sequence
from typing import Any

import torch

from refluid.compiler import CPU
from refluid.core.forking import usable_threads
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet
from refluid.runtime.checkpoint.variables import load_into_scope, stored_tensors
from refluid.runtime.executable import prepare
from refluid.runtime.inference_model import InferenceModel
from refluid.runtime.lod_tensor import LoDTensor
from refluid.runtime.scope import Scope


class Predictor:
    """A model with a scope of its own. Any number of threads may call it at once."""

    def __init__(
        self, model: InferenceModel, device: torch.device = CPU, threads: int | None = None
    ) -> None:
        self.program, self.feeds, self.fetches = model.program, model.feeds, model.fetches
        self.scope = Scope()
        load_into_scope(self.scope, model.tensors)
        # As in the original, a served model takes any shape that its operators can.
        for name in self.feeds:
            self.program.blocks[0].vars[name].need_check_feed = False
        self._device = device
        self._threads = threads
        self._ports = tuple(self.feeds), tuple(self.fetches)
        # A missing operator is reported now, not at the first call.
        prepare(self.program, *self._ports, device, serving=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan is generated code, so a copy compiles its own.
        model = InferenceModel(self.program, self.feeds, self.fetches, {})
        model.tensors = stored_tensors(self.scope, [var.name for var in model.weights()])
        return Predictor, (model, self._device, self._threads)

    def __call__(self, inputs: Sequence[Any]) -> list[Ragged]:
        """The outputs for inputs in the order of `feeds`. They must not be written to."""
        try:
            return self._run(inputs)
        except EnforceNotMet as error:
            if not (misfit := self._wrong_rank(inputs)):
                raise
            raise type(error)(f"{error}\n  {misfit}") from None

    def _wrong_rank(self, inputs: Sequence[Any]) -> str | None:
        """The likely cause of a failure: an input that lacks an axis, or has one too many."""
        for name, given in zip(self.feeds, inputs):
            value = given.value.rows if isinstance(given, LoDTensor) else given
            shape = getattr(value.rows if isinstance(value, Ragged) else value, "shape", ())
            declared = self.program.blocks[0].vars[name].spec.shape
            if shape and declared and len(shape) != len(declared):
                return (
                    f"the input {name!r} is declared {len(declared)}-D, as {list(declared)}, "
                    f"but got {list(shape)}"
                )
        return None

    def _run(self, inputs: Sequence[Any]) -> list[Ragged]:
        executable = prepare(self.program, *self._ports, self._device, serving=True)
        usual = torch.get_num_threads()
        if self._threads in (None, usual):
            return executable.run(self.scope, inputs)
        torch.set_num_threads(usable_threads(self._threads or usual))
        try:
            return executable.run(self.scope, inputs)
        finally:
            torch.set_num_threads(usual)
