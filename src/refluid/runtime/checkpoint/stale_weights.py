"""Tells a model's weights from those that an earlier save left beside them in another layout.

A save removes nothing, and gives all of its files one modification time. A layout is the name of
a combined file, or None for a file for each variable.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

import numpy as np

from refluid.errors import FormatError
from refluid.formats.folder import SavedFolder
from refluid.formats.tensors import LoDArray
from refluid.ir import VarDesc
from refluid.runtime.checkpoint.variables import read_tensors

FileLayout = str | None

MODEL_FILE = "__model__"
# The usual names of a combined file. One of any other name is a snapshot, and is read as asked.
PARAMS_NAMES = ("__params__", "params", "weights")


def read_current(
    saved: SavedFolder, weights: Sequence[VarDesc], layout: FileLayout, model_file: str = MODEL_FILE
) -> dict[str, LoDArray]:
    """Read variables, unless a later save has put other values for them in another layout."""
    tensors = read_tensors(saved, weights, layout)
    usual = layout is None or layout in PARAMS_NAMES
    if not weights or not (usual or PurePath(layout or "").stem == PurePath(model_file).stem):
        return tensors
    time = _modified_at(saved, layout, weights)

    def is_later(name: str) -> bool:
        return saved.exists(name) and (saved.saved_at(name) or 0) > time

    later: list[FileLayout] = []
    if is_later(model_file):
        later += _layouts_saved_with(saved, model_file, weights)
    elif layout is None and not saved.exists(model_file):
        later += (name for name in PARAMS_NAMES if name not in tensors and is_later(name))
    for other in _differing(saved, weights, tensors, later):
        raise FormatError(
            f"in {saved.path}, the weights in {_described(layout)} are stale: "
            f"a later save wrote others, in {_described(other)}"
        )
    return tensors


def newest_layout(
    saved: SavedFolder, model_file: str, weights: Sequence[VarDesc], combined: Sequence[str]
) -> FileLayout:
    """Choose between the files of each variable and the combined files beside them."""
    if not combined:
        return None
    time = saved.modified_at(model_file)
    recent = [each for each in (None, *combined) if _modified_at(saved, each, weights) >= time]
    # An archive may give all of its files one time, which then tells nothing.
    if len(recent) == 1 and recent[0] in _layouts_saved_with(saved, model_file, weights):
        return recent[0]
    for other in _differing(saved, weights, read_tensors(saved, weights, None), combined):
        raise FormatError(
            f"{saved.path} holds different weights in {other} and in {_described(None)}: "
            "remove the stale ones"
        )
    return None


def _layouts_saved_with(
    saved: SavedFolder, model_file: str, weights: Sequence[VarDesc]
) -> list[FileLayout]:
    """The layouts that the save of a program file may have written."""
    if (time := saved.saved_at(model_file)) is None:
        return []
    if all(saved.exists(var.name) and saved.saved_at(var.name) == time for var in weights):
        return [None]
    others = set(saved.names(nested=False)) - {model_file, *(var.name for var in weights)}
    return [name for name in sorted(others) if saved.saved_at(name) == time]


def _differing(
    saved: SavedFolder,
    weights: Sequence[VarDesc],
    tensors: Mapping[str, LoDArray],
    layouts: Iterable[FileLayout],
) -> Iterable[FileLayout]:
    """The layouts that hold the same variables with other values."""
    for layout in layouts:
        try:
            others = read_tensors(saved, weights, layout)
        except FormatError:
            continue  # It holds something else.
        if not same_values(tensors, others):
            yield layout


def _modified_at(saved: SavedFolder, layout: FileLayout, weights: Sequence[VarDesc]) -> int:
    return max(map(saved.modified_at, [layout] if layout else [var.name for var in weights]))


def same_values(first: Mapping[str, LoDArray], second: Mapping[str, LoDArray]) -> bool:
    """Whether the variables that both hold are equal."""
    shared = first.keys() & second.keys()
    return all(np.array_equal(first[name][0], second[name][0], equal_nan=True) for name in shared)


def _described(layout: FileLayout) -> str:
    return layout or "a file for each variable"
