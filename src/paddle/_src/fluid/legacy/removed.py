"""Small functions and classes that 1.8.5 no longer has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddle._src.fluid import io, layers
from paddle._src.fluid.execution.executor import Executor, as_numpy, global_scope
from paddle._src.fluid.framework import (
    Program,
    Variable,
    as_list,
    default_main_program,
    default_startup_program,
)
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.io.variables import program_of
from paddle._src.fluid.layers.spellings import IN_PROGRAMS
from paddle._src.fluid.metrics.base import Evaluator
from paddle._src.refusals import unsupported_function
from refluid.formats.paths import StrPath
from refluid.runtime import Scope, as_fetched


def fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """The value of a persistable variable."""
    found = (scope or global_scope()).find_var(name)
    if found is None:
        raise AssertionError(f"the scope has no variable {name!r}: only persistable ones are kept")
    return as_numpy(found.get_tensor()) if return_numpy else found.get_tensor()


def get_parameter_value(para: Variable, executor: Executor) -> np.ndarray:
    """The parameter `para` as an array, from the global scope. `executor` is not used."""
    return fetch_var(para.name)


def get_parameter_value_by_name(
    name: str, executor: Executor, program: Program | None = None
) -> np.ndarray:
    """`get_parameter_value(para, executor)` for the parameter of that `name` in `program`."""
    return get_parameter_value(program_of(program).global_block().var(name), executor)


def load_persistables_if_exist(
    executor: Executor, dirname: StrPath, main_program: Program | None = None
) -> None:
    """Load the persistable variables that have a file in the folder.

    The arguments are as in `load_persistables`.
    """
    persistables = io.get_program_persistable_vars(program_of(main_program))
    saved = [var for var in persistables if Path(dirname, var.name).is_file()]
    io.load_vars(executor, dirname, vars=saved)


def get_inference_program(target_vars: Any, main_program: Program | None = None) -> Program:
    """What computes the targets, in test mode. An evaluator stands for its states and metrics.

    Args:
        target_vars: The targets: variables or evaluators, one or a list.
        main_program: The program to take it from, by default the main one.
    """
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
    """The first name of `resize_bilinear`.

    The arguments are as in `resize_bilinear`.
    """
    return layers.resize_bilinear(input, out_shape, scale, name)


class InferenceTranspiler:
    def transpile(self, program: Program, place: Any, scope: Scope | None = None) -> None:
        """Nothing to do: the compiler folds batch norms into convolutions by itself."""


class Accuracy(Evaluator):
    """The share of samples, since `reset`, whose label is among the `k` best guesses."""

    @accepts_earlier(handled=IN_PROGRAMS)
    def __init__(self, input: Variable, label: Variable, k: int = 1) -> None:
        super().__init__("accuracy")
        correct, total = (self.helper.create_variable_for_type_inference("int32") for _ in range(2))
        self.metrics = [layers.accuracy(input, label, k, correct, total)]
        self.total = self._running_total("total", layers.cast(total, "int64"))
        self.correct = self._running_total("correct", layers.cast(correct, "int64"))

    def eval(self, executor: Executor, eval_program: Program | None = None) -> np.ndarray:
        total, correct = self._fetch_states(executor, eval_program)
        with np.errstate(invalid="ignore"):
            return as_fetched(np.asarray(correct / total, np.float32))


# The global variables of 2017, which follow the guards.
GLOBALS = {
    "g_main_program": default_main_program,
    "g_scope": global_scope,
    "g_startup_program": default_startup_program,
}

_SERVERS = "it belongs to 2018's parameter servers"
_THREADS = "use Python's threads and queues"
ListenAndServ = unsupported_function("ListenAndServ", _SERVERS)
Recv = unsupported_function("Recv", _SERVERS)
Send = unsupported_function("Send", _SERVERS)
SimpleDistributeTranspiler = unsupported_function("SimpleDistributeTranspiler", _SERVERS)
Go = unsupported_function("Go", _THREADS)
Select = unsupported_function("Select", _THREADS)
channel_close = unsupported_function("channel_close", _THREADS)
channel_recv = unsupported_function("channel_recv", _THREADS)
channel_send = unsupported_function("channel_send", _THREADS)
make_channel = unsupported_function("make_channel", _THREADS)
