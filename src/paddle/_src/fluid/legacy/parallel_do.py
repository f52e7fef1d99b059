"""`ParallelDo`, the first way to train on several devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from paddle._src.fluid.framework import Variable


class ParallelDo:
    """A body that runs once, on the whole batch and on the executor's place.

    So `places` and `use_nccl` have no effect.
    """

    def __init__(self, places: Variable, use_nccl: bool = False, name: str | None = None) -> None:
        self._outputs: list[Variable] = []
        self._finished = False

    @contextmanager
    def do(self) -> Iterator[None]:
        yield
        self._finished = True

    def read_input(self, var: Variable) -> Variable:
        return var

    def write_output(self, var: Variable) -> None:
        self._outputs.append(var)

    def __call__(self) -> Any:
        """The variable that the body wrote, or a list of several."""
        if not (self._finished and self._outputs):
            raise ValueError("ParallelDo has outputs only after a `do` that calls write_output")
        return self._outputs[0] if len(self._outputs) == 1 else list(self._outputs)
