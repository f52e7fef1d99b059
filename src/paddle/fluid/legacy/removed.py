"""Small functions and classes that 1.8.5 no longer has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddle.fluid import io, layers
from paddle.fluid.executor import Executor, as_numpy, global_scope
from paddle.fluid.framework import Program, Variable, as_list
from paddle.fluid.io.variables import program_of
from paddle.fluid.legacy.arguments import Spelling, accepting
from paddle.fluid.legacy.functions import IN_PROGRAMS
from paddle.fluid.scoring import Evaluator
from refluid.formats.paths import StrPath
from refluid.runtime import Scope, as_fetched


def fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """The value of a persistable variable."""
    found = (scope or global_scope()).find_var(name)
    if found is None:
        raise AssertionError(f"the scope has no variable {name!r}: only persistable ones are kept")
    return as_numpy(found.get_tensor()) if return_numpy else found.get_tensor()


def get_parameter_value(para: Variable, executor: Executor) -> np.ndarray:
    return fetch_var(para.name)


def get_parameter_value_by_name(
    name: str, executor: Executor, program: Program | None = None
) -> np.ndarray:
    return get_parameter_value(program_of(program).global_block().var(name), executor)


def load_persistables_if_exist(
    executor: Executor, dirname: StrPath, main_program: Program | None = None
) -> None:
    """Load the persistable variables that have a file in the folder."""
    persistables = io.get_program_persistable_vars(program_of(main_program))
    saved = [var for var in persistables if Path(dirname, var.name).is_file()]
    io.load_vars(executor, dirname, vars=saved)


def get_inference_program(target_vars: Any, main_program: Program | None = None) -> Program:
    """What computes the targets, in test mode. An evaluator stands for its states and metrics."""
    targets = [
        var
        for each in as_list(target_vars)
        for var in (each.states + each.metrics if isinstance(each, Evaluator) else [each])
    ]
    source = program_of(main_program)
    program = source._prune(targets)._inference_optimize(prune_read_op=False)
    # Scripts go on feeding what they fed the whole program, such as its labels.
    for var in source.global_block().vars.values():
        if var.is_data:
            program.global_block()._clone_variable(var, force_persistable=False)
    return program


def upsampling_bilinear2d(
    input: Variable,
    out_shape: Sequence[int] | None = None,
    scale: float | None = None,
    name: str | None = None,
) -> Variable:
    """The first name of `resize_bilinear`."""
    return layers.resize_bilinear(input, out_shape, scale, name)


class InferenceTranspiler:
    def transpile(self, program: Program, place: Any, scope: Scope | None = None) -> None:
        """Nothing to do: the compiler folds batch norms into convolutions by itself."""


class Accuracy(Evaluator):
    """The share of samples, since `reset`, whose label is among the `k` best guesses."""

    def __init__(self, input: Variable, label: Variable, k: int = 1) -> None:
        super().__init__("accuracy")
        correct, total = (self.helper.create_variable_for_type_inference("int32") for _ in range(2))
        self.metrics = [layers.accuracy(input, label, k, correct, total)]
        self.total = self._running_total("total", layers.cast(total, "int64"))
        self.correct = self._running_total("correct", layers.cast(correct, "int64"))

    __init__ = accepting(__init__, Spelling(handled=IN_PROGRAMS))

    def eval(self, executor: Executor, eval_program: Program | None = None) -> np.ndarray:
        total, correct = self._fetch_states(executor, eval_program)
        with np.errstate(invalid="ignore"):
            return as_fetched(np.asarray(correct / total, np.float32))
