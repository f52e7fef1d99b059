"""Puts the layers of a user's function in the middle of a finished program, and trains them."""

from collections.abc import Callable
from typing import Any

from paddle._src.fluid.execution.executor import global_scope
from paddle._src.fluid.framework import Block, Parameter, Program, program_guard, unique_name
from refluid.errors import Unsupported
from refluid.ir import grad_name
from refluid.ir.program import LOSS_GRADIENT
from refluid.runtime import Scope


class UserFunctions:
    def __init__(
        self, block: Block, scope: Scope | None, executor: Any, optimizer: Callable[[], Any] | None
    ) -> None:
        self.block, self.scope = block, scope or global_scope()
        self.executor, self.optimizer = executor, optimizer
        # The parameters that each call made, under the name of its argument.
        self.parameters: dict[str, list[Parameter]] = {}

    def call(self, function: Callable[..., Any], name: str) -> str:
        """Append the function's operators. Training and test graphs get the same names."""
        program = self.block.program
        program._sync_with_cpp()
        earlier = set(self.block.vars)
        result = self._build(f"{name}_", function, self.block.var(name))
        new = (each for each in self.block.all_parameters() if each.name not in earlier)
        self.parameters[name] = [each for each in new if each.trainable]
        return result.name

    def train(self) -> None:
        """Have the program's gradients reach the new parameters too, and update those."""
        start = next((op for op in self.block.ir.ops if op.role == LOSS_GRADIENT), None)
        for name, parameters in self.parameters.items():
            if not (start and parameters):
                continue
            if "gradients" not in start.attrs:
                raise Unsupported("a function cannot add parameters to this loaded program")
            if self.optimizer is None:
                raise AssertionError(f"optimizer_func is needed, to train {parameters[0].name!r}")
            grads = [
                self.block.create_var(name=grad_name(each.name), shape=each.shape, dtype=each.dtype)
                for each in parameters
            ]
            names = [each.name for each in grads]
            start.outputs["Grads"] += names
            start.attrs["gradients"] = start.attrs["gradients"] + names
            start.attrs["variables"] = start.attrs["variables"] + [each.name for each in parameters]
            pairs = list(zip(parameters, grads))
            self._build(f"{name}_", self.optimizer().apply_gradients, pairs)

    def _build(self, prefix: str, function: Callable[..., Any], argument: Any) -> Any:
        startup = Program()
        with program_guard(self.block.program, startup), unique_name.guard(prefix):
            result = function(argument)
        if startup.global_block().ops:
            if self.executor is None:
                raise AssertionError("an executor is needed, to initialize a function's parameters")
            self.executor.run(startup, scope=self.scope)
        return result
