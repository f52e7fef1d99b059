"""The states of layers and optimizers, as files."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from paddle._src.fluid.framework import ParamBase, VarBase, as_list, mode
from paddle._src.fluid.layers.decays import LearningRateDecay
from refluid.errors import FormatError
from refluid.formats.folder import SavedFolder, Writer, save_file, save_files, saved_folder
from refluid.formats.paths import StrPath
from refluid.formats.pickles import read_state, write_state
from refluid.formats.tensors import read_separate, write_tensor
from refluid.runtime.locking import between_steps

__all__ = ["load_dygraph", "load_persistables", "save_dygraph", "save_persistables"]

_NAME_TABLE = "StructuredToParameterName@@"
_SCHEDULES = "optimizers/"


def save_dygraph(state_dict: Mapping[str, Any], model_path: StrPath) -> None:
    """Write a layer's or an optimizer's `state_dict`, whole or not at all.

    Args:
        state_dict: Variables, arrays and plain values by name.
        model_path: The file without its ending. That is .pdparams if the first value is a
            parameter, and otherwise .pdopt. Missing folders are made.

    >>> with fluid.dygraph.guard():
    ...     net = fluid.dygraph.Linear(4, 3)
    ...     fluid.save_dygraph(net.state_dict(), "net")
    ...     weights, optimizer_state = fluid.load_dygraph("net")
    ...     net.set_dict(weights)
    >>> list(weights), optimizer_state
    (['weight', 'bias'], None)
    """
    mode.require_dygraph("save_dygraph")
    if not os.path.basename(model_path):
        raise AssertionError(f"model_path must end in a file name, as in 'out/net': {model_path!r}")
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"save_dygraph takes a state_dict, not {type(state_dict).__name__}")
    if not state_dict:
        raise AssertionError("the state is empty, as plain SGD's is: there is nothing to save")
    ending = ".pdparams" if isinstance(next(iter(state_dict.values())), ParamBase) else ".pdopt"
    variables = {key: var for key, var in state_dict.items() if isinstance(var, VarBase)}
    with between_steps():
        state = {**state_dict, **{key: var.numpy() for key, var in variables.items()}}
    state[_NAME_TABLE] = {key: var.name for key, var in variables.items()}
    save_file(os.fspath(model_path) + ending, partial(write_state, state=state))


def load_dygraph(
    model_path: StrPath, keep_name_table: bool = False
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The arrays of a .pdparams file, and the state in the .pdopt beside it, or None.

    Args:
        model_path: The files without their ending, or either of them.
        keep_name_table: Whether to keep the entry that maps each key to its parameter's name.
    """
    mode.require_dygraph("load_dygraph")
    folder, name = os.path.split(model_path)
    stem, ending = os.path.splitext(name)
    prefix = stem if ending in (".pdparams", ".pdopt") else name
    with saved_folder(folder or ".") as saved:
        params, state = (_read(saved, prefix + ending) for ending in (".pdparams", ".pdopt"))
    if params is None:
        raise RuntimeError(f"there is no file {os.path.join(folder, prefix)}.pdparams")
    if not keep_name_table:
        params.pop(_NAME_TABLE, None)
    return params, state


def _read(saved: SavedFolder, name: str) -> dict[str, Any] | None:
    if not saved.exists(name):
        return None
    with saved.open(name) as file:
        return read_state(file, str(saved.path / name))


def save_persistables(
    model_dict: Mapping[str, VarBase], dirname: StrPath = "save_dir", optimizers: Any = None
) -> None:
    """1.5's save: a tensor file for each parameter, whose name is its path. All or none.

    Of `optimizers`, it keeps only where their learning rates' schedules stand.

    Args:
        model_dict: A layer's `state_dict()`.
        dirname: The folder.
    """
    mode.require_dygraph("dygraph.save_persistables")
    if not isinstance(model_dict, Mapping):
        raise TypeError(f"save_persistables takes a state_dict, not {type(model_dict).__name__}")
    files: dict[str, Writer] = {}
    with between_steps():
        for var in model_dict.values():
            files[var.name] = partial(write_tensor, array=var.numpy())
        for optimizer in as_list(optimizers):
            if isinstance(rate := optimizer._learning_rate, LearningRateDecay):
                writer = partial(write_state, state=rate.state_dict())
                files[_SCHEDULES + optimizer._schedule_name] = writer
    save_files(dirname, files)


def load_persistables(dirname: StrPath = "save_dir") -> tuple[dict[str, VarBase], dict[str, Any]]:
    """1.5's load: the variables for `Layer.load_dict`, and the schedules for `Optimizer.load`.

    Args:
        dirname: The folder that `save_persistables` wrote.
    """
    mode.require_dygraph("dygraph.load_persistables")
    variables, schedules = {}, {}
    with saved_folder(dirname) as saved:
        for name in saved.names():
            if name.startswith(_SCHEDULES):
                try:
                    schedules[name.removeprefix(_SCHEDULES)] = _read(saved, name)
                except FormatError as error:  # 1.5 pickled the object itself.
                    warnings.warn(f"a learning rate is not loaded: {error}", stacklevel=2)
            elif not os.path.basename(name).startswith("."):
                with saved.open(name) as file:
                    array, _ = read_separate(file, str(saved.path / name))
                variables[name] = VarBase(array, name=name)
    if not variables:
        raise FormatError(f"there are no saved parameters in {dirname}")
    return variables, schedules
