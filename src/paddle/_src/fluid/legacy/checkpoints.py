"""Numbered checkpoints: folders `checkpoint_<serial>`, each marked `_SUCCESS` when it is whole."""

import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from paddle._src.fluid import io
from paddle._src.fluid.execution.executor import Executor, global_scope
from paddle._src.fluid.framework import Program
from paddle._src.fluid.io.variables import program_of
from refluid.formats.folder import save_files, saved_folder
from refluid.formats.paths import StrPath
from refluid.runtime.checkpoint.variables import stored_tensors, tensor_files
from refluid.runtime.locking import between_steps

__all__ = ["clean_checkpoint", "load_checkpoint", "save_checkpoint"]

_MARK = "_SUCCESS"


def save_checkpoint(
    executor: Executor,
    checkpoint_dir: StrPath | None = None,
    max_num_checkpoints: int = 3,
    save_interval_secs: float = 600,
    main_program: Program | None = None,
) -> None:
    """Save the persistable variables, unless the last checkpoint is younger than the interval.

    Args:
        executor: Not used: the values are those of the global scope.
        checkpoint_dir: The folder that holds the numbered checkpoints.
        max_num_checkpoints: How many of the newest are kept.
        save_interval_secs: That interval.
        main_program: The program, by default the main one.
    """
    saved = checkpoints_in(checkpoint_dir)
    if not saved or abs(time.time() - saved[max(saved)].stat().st_mtime) >= save_interval_secs:
        add_checkpoint(checkpoint_dir, program_of(main_program), max_num_checkpoints, {})


def load_checkpoint(
    executor: Executor, checkpoint_dir: StrPath | None = None, main_program: Program | None = None
) -> None:
    """Load the newest checkpoint in `checkpoint_dir`, if there is one.

    The other arguments are as in `load_persistables`.
    """
    if saved := checkpoints_in(checkpoint_dir):
        io.load_persistables(executor, saved[max(saved)], main_program)


def clean_checkpoint(checkpoint_dir: StrPath | None, delete_dir: bool = False) -> None:
    """Delete the checkpoints in `checkpoint_dir`.

    With `delete_dir`, delete that folder too if it holds nothing else.
    """
    for checkpoint in checkpoints_in(checkpoint_dir).values():
        _delete(checkpoint)
    folder = Path(checkpoint_dir or ".").resolve()
    if delete_dir and folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def checkpoints_in(folder: StrPath | None) -> dict[int, Path]:
    """The whole checkpoints by serial number, oldest first."""
    found = {}
    for path in Path(folder or ".").glob("checkpoint_*/"):
        if serial := re.fullmatch(r"checkpoint_(0|[1-9][0-9]*)", path.name):
            with saved_folder(path) as saved:
                if saved.exists(_MARK):
                    found[int(serial[1])] = path
    return dict(sorted(found.items()))


def add_checkpoint(
    folder: StrPath | None, program: Program, keep: int, notes: Mapping[str, bytes]
) -> None:
    """Save the next checkpoint with some small files, then delete all but the newest `keep`."""
    if keep < 1:
        raise ValueError(f"max_num_checkpoints must be at least 1, not {keep}")
    earlier = checkpoints_in(folder)
    names = [var.name for var in io.get_program_persistable_vars(program)]
    with between_steps():
        files = tensor_files(stored_tensors(global_scope(), names), None)
        path = Path(folder or ".", f"checkpoint_{max(earlier, default=-1) + 1}")
        save_files(path, {**files, **notes, _MARK: time.ctime().encode()})
    for checkpoint in [*earlier.values(), path][:-keep]:
        _delete(checkpoint)


def _delete(checkpoint: Path) -> None:
    if checkpoint.is_symlink():
        checkpoint.unlink()
        return
    # What an interruption leaves must not pass for a checkpoint.
    (checkpoint / _MARK).unlink(missing_ok=True)
    shutil.rmtree(checkpoint)
