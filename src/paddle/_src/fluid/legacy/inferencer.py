"""The counterpart of `Trainer`, which runs a network with the parameters that it saved."""

from collections.abc import Callable
from typing import Any

from paddle._src.fluid import io
from paddle._src.fluid.execution.executor import Executor, scope_guard
from paddle._src.fluid.framework import Program, program_guard, unique_name
from refluid.formats.paths import StrPath
from refluid.runtime import Scope
from refluid.runtime.places import AnyPlace

__all__ = ["Inferencer"]


class Inferencer:
    """Runs what `infer_func` builds, in test mode and in a scope of its own, on one place."""

    def __init__(
        self,
        infer_func: Callable[[], Any],
        param_path: StrPath,
        place: AnyPlace | None = None,
        parallel: bool = False,
    ) -> None:
        self.exe = Executor(place)
        self.place, self.param_path, self.scope = self.exe.place, param_path, Scope()
        program, startup = Program(), Program()
        with program_guard(program, startup), unique_name.guard(), scope_guard(self.scope):
            self.predict_var = infer_func()
            self.exe.run(startup)
            io.load_params(self.exe, param_path)
        self.inference_program = program.clone(for_test=True)

    def infer(self, inputs: dict[str, Any], return_numpy: bool = True) -> list[Any]:
        """A list with the value of each output, for a dict from input names to arrays."""
        if not isinstance(inputs, dict):
            raise ValueError(f"inputs must be a dict by name, not a {type(inputs).__name__}")
        program, outputs = self.inference_program, self.predict_var
        return self.exe.run(program, inputs, outputs, scope=self.scope, return_numpy=return_numpy)
