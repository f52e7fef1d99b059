"""Moves variables between a scope and files. A load changes all of them or none."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from refluid.core.modes import default_modes
from refluid.core.shapes import sizes_fit
from refluid.errors import EnforceNotMet
from refluid.formats.folder import SavedFolder, Writer
from refluid.formats.tensors import (
    LoDArray,
    SelectedRowsData,
    read_combined,
    read_separate,
    write_combined,
    write_selected_rows,
)
from refluid.formats.tensors import write_tensor as write_separate
from refluid.ir import ProgramDesc, VarDesc, VarType
from refluid.runtime.locking import between_steps
from refluid.runtime.scope import Scope

_NEVER_SAVED = {VarType.FEED_MINIBATCH, VarType.FETCH_LIST, VarType.READER, VarType.RAW}


def is_saved(var: VarDesc) -> bool:
    """Whether a checkpoint holds the variable."""
    return var.persistable and var.spec.kind not in _NEVER_SAVED


def stored_tensors(scope: Scope, names: Iterable[str]) -> dict[str, LoDArray]:
    """The variables as arrays, which share their memory: use them within `between_steps`."""
    tensors = {}
    for name in names:
        variable = scope.find_variable(name)
        if variable is None or not variable._is_initialized():
            raise EnforceNotMet(
                f"cannot save {name!r}: it has no value in this scope. "
                "Run the startup program, or load it, first."
            )
        tensors[name] = (variable._tensor().numpy(force=True), variable.value.lod)
    return tensors


def tensor_files(
    tensors: Mapping[str, LoDArray], combined: str | None, variables: Iterable[VarDesc] = ()
) -> dict[str, Writer]:
    """What to save: a file for each tensor, or the one file `combined`.

    The original reads a separate file as the kind of its variable, which `variables` tell.
    """
    if combined is not None:
        return {combined: partial(write_combined, tensors=tensors)}
    sparse = {var.name for var in variables if var.spec.kind is VarType.SELECTED_ROWS}
    return {
        name: partial(
            write_selected_rows, sparse=SelectedRowsData(np.arange(len(array)), len(array), array)
        )
        if name in sparse
        else partial(write_separate, array=array, lod=lod)
        for name, (array, lod) in tensors.items()
    }


def resized_by(program: ProgramDesc) -> set[str]:
    """The variables to which running the program may give another shape than the declared one."""
    # Optimizers and batch norms write state too, but always in its own shape.
    ops = (
        op
        for _, op in program.walk()
        if not op.is_update and op.type not in ("batch_norm", "inplace_abn")
    )
    return {name for op in ops for name in op.output_names}


def as_expected(var: VarDesc, resized: Collection[str], scope: Scope | None = None) -> VarDesc:
    """The variable with the shape that a file must have: any, its present one or the declared."""
    if var.name in resized:
        return replace(var, spec=var.spec.with_shape())
    return var if scope is None else with_present_shape(var, scope)


def with_present_shape(var: VarDesc, scope: Scope) -> VarDesc:
    """The variable, declared anew if its value in the scope has another shape."""
    variable = scope.find_variable(var.name)
    if (
        variable is None
        or not isinstance(value := variable.value.rows, torch.Tensor)
        or not var.spec.shape
    ):
        return var
    if value.ndim == var.spec.rank and all(map(sizes_fit, var.spec.shape, value.shape)):
        return var
    return replace(var, spec=var.spec.with_shape(*value.shape))


def read_tensors(
    saved: SavedFolder, variables: Iterable[VarDesc], combined: str | None
) -> dict[str, LoDArray]:
    """Read each variable from its own file, or all from `combined`, checked against its spec."""
    expected = {var.name: var.spec for var in variables}
    if combined is not None and expected:
        with saved.open(combined) as file:
            return read_combined(file, str(saved.path / combined), expected)
    tensors = {}
    for name, spec in expected.items():
        with saved.open(name) as file:
            tensors[name] = read_separate(file, str(saved.path / name), spec)
    return tensors


@default_modes
def load_into_scope(
    scope: Scope, tensors: Mapping[str, LoDArray], model: str | None = None
) -> None:
    """Give the scope the arrays, which become its own. `model` names an inference model."""
    _warn_of_replaced_model(scope, tensors)
    values = {name: torch.from_numpy(array) for name, (array, _) in tensors.items()}
    with between_steps():
        for name, value in values.items():
            variable = scope.variable(name)
            variable.assign(value, tensors[name][1])
            if model:
                scope.loaded_from[name] = (model, variable.version)


def _warn_of_replaced_model(scope: Scope, tensors: Mapping[str, LoDArray]) -> None:
    for name in tensors.keys() & scope.loaded_from.keys():
        model, version = scope.loaded_from[name]
        variable = scope.variable(name)
        if variable.version == version and not np.array_equal(
            variable, tensors[name][0], equal_nan=True
        ):
            warnings.warn(
                f"this load replaces parameters, such as {name!r}, of the model loaded from "
                f"{model}. To keep both, load each in its own fluid.scope_guard(fluid.Scope()).",
                stacklevel=4,
            )
            return
