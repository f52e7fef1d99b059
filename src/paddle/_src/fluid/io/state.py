"""A program's state as a dict of arrays, and as the pickles .pdparams and .pdopt."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from paddle._src.fluid.execution.executor import Executor, global_scope
from paddle._src.fluid.framework import Program, Variable
from paddle._src.fluid.io.variables import (
    expected_of,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    program_of,
    warn_of_untouched,
)
from refluid.errors import FormatError
from refluid.formats.folder import SavedFolder, Writer, save_files, saved_folder
from refluid.formats.paths import StrPath
from refluid.formats.pickles import read_state, write_state
from refluid.formats.program import encode_program
from refluid.formats.tensors import LoDArray, check_fits, read_separate
from refluid.ir import NO_LOD, VarSpec, VarType
from refluid.runtime.checkpoint.stale_weights import read_current, same_values
from refluid.runtime.checkpoint.variables import load_into_scope, stored_tensors
from refluid.runtime.locking import between_steps

_PARTS = {".pdparams": is_parameter, ".pdopt": is_belong_to_optimizer}


def save(program: Program, model_path: StrPath) -> None:
    """Write `model_path` with the endings .pdparams, .pdopt and .pdmodel: all three, or none.

    The first holds the parameters and the second the optimizer's state, both as pickled dicts of
    arrays. The third holds the program.

    Args:
        program: The program, whose values are taken from the global scope.
        model_path: A path without an ending, such as "out/model".

    >>> x = fluid.data("x", [None, 2])
    >>> y = layers.fc(x, 1)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> fluid.save(fluid.default_main_program(), "out/model")
    >>> sorted(fluid.load_program_state("out/model"))
    ['fc_0.b_0', 'fc_0.w_0']
    """
    folder, prefix = os.path.split(model_path)
    if not prefix:
        raise ValueError(f"model_path must end in a file name, as in 'out/model': {model_path!r}")
    program = program_of(program)
    files: dict[str, Writer | bytes] = {f"{prefix}.pdmodel": encode_program(program.ir)}
    with between_steps():
        for ending, belongs in _PARTS.items():
            names = (var.name for var in program.list_vars() if belongs(var))
            state = {
                name: array for name, (array, _) in stored_tensors(global_scope(), names).items()
            }
            files[prefix + ending] = partial(write_state, state=state)
        save_files(folder or ".", files)


def load(
    program: Program,
    model_path: StrPath,
    executor: Executor | None = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Load what `save` wrote, or a folder of tensors, or a combined file with its `var_list`.

    Args:
        program: The program whose variables get values, in the global scope.
        model_path: What `save` was given, or the folder, or the file.
        executor: Not used: the values are those of the global scope.
        var_list: The variables to read from a folder or a combined file.
    """
    program, path = program_of(program), _without_ending(model_path)
    tensors: dict[str, LoDArray] = {}
    with saved_folder(path.parent) as saved:
        pickled = _is_pickled(saved, model_path, var_list)
        for ending, belongs in _PARTS.items() if pickled else ():
            if wanted := list(filter(belongs, program.list_vars())):
                state = _read_pickle(saved, path.name + ending)
                tensors |= _fitted(wanted, state, f"{path}{ending}")
    if pickled:
        _check_not_superseded(
            model_path, {name: array for name, (array, _) in tensors.items()}, var_list
        )
    else:
        tensors = _read_streams(Path(model_path), var_list, get_program_persistable_vars(program))
    load_into_scope(global_scope(), tensors)
    warn_of_untouched(program, tensors)


def load_program_state(
    model_path: StrPath, var_list: Sequence[Variable] | None = None
) -> dict[str, Any]:
    """Read anything that `load` can, as arrays by name.

    Args:
        model_path: What `save` was given, or a folder of tensors, or a combined file.
        var_list: The variables to read from a folder or a combined file.
    """
    path = _without_ending(model_path)
    with saved_folder(path.parent) as saved:
        pickled = _is_pickled(saved, model_path, var_list)
        names = filter(saved.exists, (path.name + ending for ending in _PARTS if pickled))
        state = {key: value for name in names for key, value in _read_pickle(saved, name).items()}
    if pickled:
        _check_not_superseded(model_path, state, var_list)
        return state
    if var_list is None and Path(model_path).is_dir():
        return _read_every_tensor(Path(model_path))
    tensors = _read_streams(Path(model_path), var_list, var_list or ())
    return {name: array for name, (array, _) in tensors.items()}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give the persistable variables of `program` the arrays of their names: all of them, or none.

    Args:
        state_dict: Arrays by name, as from `load_program_state`. It warns of those that have no
            variable.

    >>> w = layers.create_parameter([2], "float32", "w")
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> fluid.set_program_state(fluid.default_main_program(), {"w": np.float32([1, 2])})
    >>> exe.run(fetch_list=[w])[0].tolist()
    [1.0, 2.0]
    """
    program = program_of(program)
    wanted = [var for var in get_program_persistable_vars(program) if var.name in state_dict]
    tensors = _fitted(wanted, state_dict, "the state")
    load_into_scope(global_scope(), tensors)
    warn_of_untouched(program, tensors)
    if unused := sorted(state_dict.keys() - tensors.keys()):
        message = f"{len(unused)} arrays, such as {unused[0]!r}, have no variable in the program"
        warnings.warn(message, stacklevel=2)


def _without_ending(model_path: StrPath) -> Path:
    path = Path(model_path)
    return path.with_suffix("") if path.suffix in (*_PARTS, ".pdmodel") else path.absolute()


def _is_pickled(
    saved: SavedFolder, model_path: StrPath, var_list: Sequence[Variable] | None
) -> bool:
    name = f"{_without_ending(model_path).name}.pdparams"
    # A final slash means the folder.
    if not (os.path.basename(model_path) and saved.exists(name)):
        return False
    with saved.open(name) as file:
        # Combined files were published under the pickles' ending too.
        return not (var_list and file.read(4) == bytes(4))


def _check_not_superseded(
    model_path: StrPath, state: Mapping[str, Any], var_list: Sequence[Variable] | None
) -> None:
    """Refuse the pickles of a path that also names newer tensor streams with other values."""
    path, pickles = Path(model_path).absolute(), f"{Path(model_path).absolute().name}.pdparams"
    with saved_folder(path.parent) as saved:
        if not saved.exists(pickles):
            return
        time = saved.modified_at(pickles)
        combined = saved.exists(path.name) and saved.modified_at(path.name) > time
    newer: dict[str, LoDArray] = {}
    if path.is_dir():
        with saved_folder(path) as saved:
            for name in filter(state.__contains__, saved.names()):
                if saved.modified_at(name) > time:
                    with saved.open(name) as file, suppress(FormatError):
                        newer[name] = read_separate(file, name)
    elif combined and var_list:
        with suppress(FormatError):
            newer = _read_streams(path, var_list, ())
    if not same_values(newer, {name: (value, NO_LOD) for name, value in state.items()}):
        raise FormatError(
            f"{path} holds newer values than {path}.pdparams: "
            "give that ending to load the older ones, or use load_persistables for the newer"
        )


def _read_pickle(saved: SavedFolder, name: str) -> dict[str, Any]:
    with saved.open(name) as file:
        return read_state(file, str(saved.path / name))


def _fitted(
    variables: Iterable[Variable], state: Mapping[str, Any], source: str
) -> dict[str, LoDArray]:
    tensors = {}
    for var in expected_of(variables):
        if var.name not in state:
            raise FormatError(f"{source} does not hold {var.name!r}")
        subject = f"{var.name!r} in {source}"
        try:
            array = np.array(state[var.name], order="C", ndmin=1)
            stored = VarSpec(array.shape, VarType.of(array.dtype))
        except ValueError:
            raise FormatError(f"{subject} is not an array of numbers") from None
        check_fits(stored, var.spec, subject)
        tensors[var.name] = (array, NO_LOD)
    return tensors


def _read_streams(
    path: Path, var_list: Sequence[Variable] | None, candidates: Iterable[Variable]
) -> dict[str, LoDArray]:
    if path.is_dir():
        with saved_folder(path) as saved:
            return read_current(
                saved, expected_of(v for v in candidates if saved.exists(v.name)), None
            )
    with saved_folder(path.parent) as saved:
        if not saved.exists(path.name):
            raise FormatError(f"there is no folder or file {path}, and no {path}.pdparams")
        if var_list is None:
            raise ValueError(f"{path} is a combined file, which holds no names: give var_list")
        return read_current(saved, expected_of(var_list), path.name)


def _read_every_tensor(folder: Path) -> dict[str, np.ndarray]:
    state = {}
    with saved_folder(folder) as saved:
        for name in saved.names():
            with saved.open(name) as file:
                # Tensor streams start with four zero bytes. The folder may hold other files.
                if file.read(4) in (bytes(4), b""):
                    file.seek(0)
                    state[name], _ = read_separate(file, str(folder / name))
    return state
