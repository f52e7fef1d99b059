"""Serves an inference model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from refluid.compiler import CPU, Held
from refluid.runtime import settings
from refluid.runtime.checkpoints import install
from refluid.runtime.inference_model import InferenceModel
from refluid.runtime.runner import Runner
from refluid.runtime.scope import Scope


class Predictor:
    """A model with a scope of its own. Any number of threads may call it at once."""

    def __init__(
        self, model: InferenceModel, device: torch.device = CPU, threads: int | None = None
    ) -> None:
        self.program, self.feeds, self.fetches = model.program, model.feeds, model.fetches
        self.scope = Scope()
        install(self.scope, model.tensors)
        # As in the original, a served model takes any shape that its operators can.
        for name in self.feeds:
            self.program.blocks[0].vars[name].need_check_feed = False
        self._device = device
        self._threads = threads
        self._compile()

    def _compile(self) -> None:
        self._settings = settings.options
        options = replace(self._settings, device=self._device)
        self._runner = Runner(self.program, self.feeds, self.fetches, options)

    def __call__(self, inputs: Sequence[Any]) -> list[Held]:
        """The outputs for inputs in the order of `feeds`. They must not be written to."""
        if self._settings is not settings.options:
            self._compile()
        usual = torch.get_num_threads()
        if self._threads in (None, usual):
            return self._runner.run(self.scope, inputs)
        torch.set_num_threads(self._threads or usual)
        try:
            return self._runner.run(self.scope, inputs)
        finally:
            torch.set_num_threads(usual)
