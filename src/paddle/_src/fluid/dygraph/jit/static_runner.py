"""`StaticModelRunner`: a saved inference model as a layer."""

import os
from typing import Any

from paddle._src.fluid.dygraph.base import to_variable
from paddle._src.fluid.dygraph.jit.live_program import run
from paddle._src.fluid.dygraph.jit.symbolic import refuse
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import mode
from paddle._src.fluid.framework.var_base import ParamBase
from refluid.core.interpreter import current_interpreter
from refluid.core.values import Ragged
from refluid.export.torch_module import for_autograd, untrained
from refluid.formats.paths import StrPath
from refluid.runtime.feeds import fed_value
from refluid.runtime.inference_model import MODEL_FILE, InferenceModel

__all__ = ["StaticModelRunner"]


class StaticModelRunner(Layer):
    """A model that `save_inference_model` wrote, to be trained further. It starts in training mode.

    Each weight is a parameter under its saved name, followed by `@LOADED`.
    """

    def __init__(
        self,
        model_dir: StrPath,
        model_filename: str | None = None,
        params_filename: str | None = None,
    ) -> None:
        super().__init__()
        mode.require_dygraph("StaticModelRunner")
        if not os.path.isdir(model_dir):
            raise ValueError(f"there is no folder {model_dir}")
        model = InferenceModel.read(model_dir, model_filename or MODEL_FILE, params_filename)
        self._program, self._feeds, self._fetches = model.program, model.feeds, model.fetches
        statistics = untrained(model.program)
        for name, (array, lod) in model.tensors.items():
            fixed = name in statistics or array.dtype.kind != "f"
            settings = {"name": f"{name}@LOADED", "trainable": not fixed, "stop_gradient": fixed}
            parameter = ParamBase(array.shape, array.dtype, **settings)
            parameter.set_value(array)
            parameter.lod = lod
            self.add_parameter(parameter.name, parameter)

    def _set_training(self, training: bool) -> None:
        self.training = training  # As in 1.8.5, the tape stays as it is.

    def forward(self, *args: Any) -> Any:
        """Take a variable or an array for each feed, and give a variable or a list of them."""
        if not getattr(current_interpreter(), "runs_programs", mode.in_dygraph_mode()):
            refuse("a StaticModelRunner, which is a program already")
        if len(args) != len(self._feeds):
            raise ValueError(f"the model takes the inputs {self._feeds}, but got {len(args)}")
        feeds = dict(zip(self._feeds, map(to_variable, args)))
        for name, value in feeds.items():
            given = Ragged(value.rows, value.lod)
            fed_value(self._program.blocks[0].vars[name], given, value.rows.device)
        state = {name.removesuffix("@LOADED"): each for name, each in self._parameters.items()}
        program = self._program.cached(for_autograd, not self.training)
        results = run(program, state, feeds, tuple(self._fetches))
        return results[0] if len(results) == 1 else results
