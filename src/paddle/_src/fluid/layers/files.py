"""The layer that reads a variable from a file."""

import os

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from refluid.formats.paths import StrPath

__all__ = ["load"]


def load(out: Variable, file_path: StrPath, load_as_fp16: bool | None = None) -> None:
    """Read a tensor, with its LoD, each time the program runs.

    Args:
        out: The variable that takes it, with the shape that the file has.
        file_path: A file of one variable, such as those that `io.save_vars` writes.
        load_as_fp16: Whether to convert it to float16.
    """
    emit("load", "", Out=out, file_path=os.fspath(file_path), load_as_fp16=load_as_fp16)
