"""Readers of arrays and files, from `paddle.v2`."""

import glob
import io
from collections.abc import Iterator
from typing import Any

from paddle._src.reader.threads import buffered
from paddle._src.reader.types import Reader
from paddle._src.refusals import unsupported
from refluid.formats.recordio_v2 import read_records
from refluid.formats.unpickler import read_pickle

__all__ = ["cloud_reader", "np_array", "recordio", "text_file"]


def np_array(x: Any) -> Reader:
    """Yield the slices of an array along its first axis, or a 0-d array itself."""

    def rows() -> Iterator[Any]:
        yield from x if x.ndim else [x]

    return rows


def text_file(path: str) -> Reader:
    """Yield each line of a UTF-8 file, without its line end."""

    def lines() -> Iterator[str]:
        with open(path, encoding="utf-8-sig") as file:
            for line in file:
                yield line.removesuffix("\n")

    return lines


def recordio(paths: str | list[str], buf_size: int = 100) -> Reader:
    """Yield the samples that `dataset.common.convert` wrote: plain data and arrays only.

    `paths` is a list of file names or patterns, or one string of them with commas between.
    """
    patterns = paths.split(",") if isinstance(paths, str) else paths

    def samples() -> Iterator[Any]:
        for path in [path for pattern in patterns for path in matching_files(pattern)]:
            with open(path, "rb") as file:
                for record in read_records(file, path):
                    yield read_pickle(io.BytesIO(record), f"a record of {path}")

    return buffered(samples, buf_size)


def matching_files(pattern: str) -> list[str]:
    """The sorted paths that a pattern matches. There must be one."""
    if paths := sorted(glob.glob(pattern)):
        return paths
    raise FileNotFoundError(f"No file matches {pattern}")


@unsupported(
    "cloud_reader needs PaddleCloud's master server, which refluid does not offer. "
    "Share files out with paddle.dataset.common.cluster_files_reader."
)
def cloud_reader(
    paths: list[str], etcd_endpoints: str, timeout_sec: int = 5, buf_size: int = 64
) -> None:
    """Not offered: it took its tasks from PaddleCloud's master server."""
