"""Saves and loads variables as tensor streams: a file for each, or one for all."""

import io
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from paddle._src.fluid.execution.executor import Executor, global_scope
from paddle._src.fluid.framework import Block, Parameter, Program, Variable, default_main_program
from paddle._src.fluid.framework.error_context import call_site_level
from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.formats.folder import save_files, saved_folder
from refluid.formats.paths import StrPath
from refluid.formats.tensors import read_combined, write_combined
from refluid.ir import VarDesc, VarType
from refluid.runtime.checkpoint.stale_weights import read_current
from refluid.runtime.checkpoint.variables import (
    as_expected,
    is_saved,
    load_into_scope,
    resized_by,
    stored_tensors,
    tensor_files,
)
from refluid.runtime.locking import between_steps

_accepts_file_name = accepts_earlier(
    renamed={"save_file_name": "filename", "load_file_name": "filename"}
)

Predicate = Callable[[Variable], bool]


def is_parameter(var: Variable) -> bool:
    """Whether `var` is a parameter, which `save_params` saves."""
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Whether `save_persistables` saves a variable.

    Args:
        var: A variable of a program.
    """
    return is_saved(var.ir)


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether `var` is persistable, but neither a parameter nor an input."""
    return is_persistable(var) and not is_parameter(var) and not var.ir.need_check_feed


def get_program_parameter(program: Program) -> list[Variable]:
    """The parameters of `program`, in a list."""
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    """The variables of `program` that `save_persistables` saves."""
    return list(filter(is_persistable, program.list_vars()))


def program_of(program: Any) -> Program:
    """The program that an argument means: the default, itself, or the one that it compiles."""
    program = default_main_program() if program is None else getattr(program, "_program", program)
    if not isinstance(program, Program):
        raise TypeError(f"main_program must be a Program, not {type(program).__name__}")
    return program


def _clone_var_in_block_(block: Block, var: Variable) -> Variable:
    """Declare a variable in another block as a persistable one, for a `save` or a `load`."""
    return block._clone_variable(var)


def _chosen(
    program: Any, variables: Iterable[Variable] | None, predicate: Predicate | None
) -> list[Variable]:
    if variables is None:
        variables = filter(predicate, program_of(program).list_vars())
    return [var for var in variables if var.type is not VarType.RAW]


def expected_of(variables: Iterable[Variable]) -> list[VarDesc]:
    """The variables, with the shapes that a checkpoint must give them."""
    resized = cache(resized_by)
    return [
        as_expected(
            var.ir, () if is_parameter(var) else resized(var.block.program.ir), global_scope()
        )
        for var in variables
    ]


def _located(dirname: StrPath | None, filename: StrPath | None) -> tuple[Path, str | None]:
    """The folder and the combined file's name, which scripts may give with folders of its own."""
    path = Path(dirname or "", filename or "")
    return (path, None) if filename is None else (path.parent, path.name)


@_accepts_file_name
def save_vars(
    executor: Executor,
    dirname: StrPath | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save the given variables, or those that the predicate picks: all of them, or none.

    With neither a folder nor a file name, this returns the bytes of a combined file.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder, which is created if need be.
        main_program: The program, by default the main one.
        vars: The variables. With them, the program and the predicate are not consulted.
        predicate: Takes each variable of the program, and returns whether to include it.
        filename: One file for all the values. By default each variable gets a file with its name.
    """
    chosen = [var.ir for var in _chosen(main_program, vars, predicate)]
    with between_steps():
        tensors = stored_tensors(global_scope(), [var.name for var in chosen])
        if not tensors:
            warnings.warn("there are no variables to save", stacklevel=call_site_level())
        elif dirname is None and filename is None:
            write_combined(buffer := io.BytesIO(), tensors)
            return buffer.getvalue()
        else:
            folder, combined = _located(dirname, filename)
            save_files(folder, tensor_files(tensors, combined, chosen))
    return None


@_accepts_file_name
def save_params(
    executor: Executor,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save a program's parameters. To resume training, use `save_persistables`.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder, which is created if need be.
        main_program: The program, by default the main one.
        filename: One file for all the values. By default each variable gets a file with its name.

    >>> x = fluid.data("x", [None, 2])
    >>> y = layers.fc(x, 1)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> fluid.io.save_params(exe, "weights")
    >>> import os
    >>> sorted(os.listdir("weights"))
    ['fc_0.b_0', 'fc_0.w_0']
    """
    return save_vars(executor, dirname, main_program, None, is_parameter, filename)


@_accepts_file_name
def save_persistables(
    executor: Executor,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: StrPath | None = None,
) -> bytes | None:
    """Save all that training needs to go on: parameters, and the optimizer's state.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder, which is created if need be.
        main_program: The program, by default the main one.
        filename: One file for all the values. By default each variable gets a file with its name.
    """
    return save_vars(executor, dirname, main_program, None, is_persistable, filename)


@_accepts_file_name
def load_vars(
    executor: Executor | None,
    dirname: StrPath | None,
    main_program: Program | None = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: Any = None,
) -> None:
    """Load the given variables, or those that the predicate picks: all of them, or none.

    Without a folder, `filename` holds the bytes of a combined file.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder.
        main_program: The program, by default the main one.
        vars: The variables. With them, the program and the predicate are not consulted.
        predicate: Takes each variable of the program, and returns whether to include it.
        filename: The combined file, if one was saved.
    """
    chosen = expected_of(_chosen(main_program, vars, predicate))
    if dirname is not None:
        folder, combined = _located(dirname, filename)
        with saved_folder(folder) as saved:
            tensors = read_current(saved, chosen, combined)
    elif isinstance(filename, bytes):
        expected = {var.name: var.spec for var in chosen}
        tensors = read_combined(io.BytesIO(filename), "the parameters", expected)
    else:
        raise ValueError("give a dirname, or the bytes of a combined file as filename")
    load_into_scope(global_scope(), tensors)
    if vars is None:
        warn_of_untouched(program_of(main_program), tensors)


@_accepts_file_name
def load_params(
    executor: Executor,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: Any = None,
) -> None:
    """Load a program's parameters.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder.
        main_program: The program, by default the main one.
        filename: The combined file, if one was saved.
    """
    load_vars(executor, dirname, main_program, None, is_parameter, filename)


@_accepts_file_name
def load_persistables(
    executor: Executor,
    dirname: StrPath | None,
    main_program: Program | None = None,
    filename: Any = None,
) -> None:
    """Load what `save_persistables` saved.

    Args:
        executor: Not used: the values are those of the global scope.
        dirname: The folder.
        main_program: The program, by default the main one.
        filename: The combined file, if one was saved.
    """
    load_vars(executor, dirname, main_program, None, is_persistable, filename)


def warn_of_untouched(program: Program, loaded: Collection[str]) -> None:
    if left := [each.name for each in program.all_parameters() if each.name not in loaded]:
        listed = ", ".join(left[:5]) + (", ..." if left[5:] else "")
        message = f"{len(left)} of the program's parameters were not loaded: {listed}"
        warnings.warn(message, stacklevel=call_site_level())
