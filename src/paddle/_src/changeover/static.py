"""The functions of `paddle.static` whose arguments are not Fluid's."""

import os
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import Program, Variable, as_list
from paddle._src.fluid.io import models, state
from paddle._src.fluid.layers import input
from refluid.formats.paths import StrPath

__all__ = ["data", "load_inference_model", "save", "save_inference_model"]


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    """`fluid.data`."""
    return input.data(name, shape, "float32" if dtype is None else dtype, lod_level)


def save(program: Program, model_path: StrPath, protocol: int = 4) -> None:
    """`fluid.save`. Its pickles have a protocol that every release reads, whichever is asked."""
    state.save(program, model_path)


def _split(path_prefix: StrPath) -> tuple[str, str]:
    folder, name = os.path.split(path_prefix)
    if not name:
        raise ValueError(f"path_prefix must end in a name, as in 'out/model': {path_prefix!r}")
    return folder or ".", name


def save_inference_model(
    path_prefix: StrPath,
    feed_vars: Variable | Sequence[Variable],
    fetch_vars: Variable | Sequence[Variable],
    executor: Executor,
    *,
    program: Program | None = None,
    clip_extra: bool = True,
    legacy_format: bool = False,
) -> None:
    """Write PREFIX.pdmodel and PREFIX.pdiparams, in Fluid's format, which PaddlePaddle 2 reads.

    `clip_extra` and `legacy_format` chose between forms of the file that mean the same.
    """
    feeds = as_list(feed_vars)
    if not all(isinstance(feed, Variable) for feed in feeds):
        raise ValueError("feed_vars must be a list of Variables")
    folder, name = _split(path_prefix)
    files = f"{name}.pdmodel", f"{name}.pdiparams"
    names = [feed.name for feed in feeds]
    models.save_inference_model(folder, names, fetch_vars, executor, program, *files)


def load_inference_model(
    path_prefix: StrPath | None,
    executor: Executor,
    *,
    model_filename: Any = None,
    params_filename: Any = None,
) -> list[Any]:
    """Load PREFIX.pdmodel and PREFIX.pdiparams. Returns the program, feed names and outputs.

    With file names, the prefix is their folder. Without a prefix, they hold the files' bytes.
    """
    is_folder = path_prefix and os.path.isdir(path_prefix)
    is_fluid = is_folder and not os.path.isfile(f"{path_prefix}.pdmodel")
    if path_prefix is None or model_filename or params_filename or is_fluid:
        return models.load_inference_model(path_prefix, executor, model_filename, params_filename)
    folder, name = _split(path_prefix)
    return models.load_inference_model(folder, executor, f"{name}.pdmodel", f"{name}.pdiparams")
