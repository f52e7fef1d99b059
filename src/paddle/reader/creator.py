"""Readers of arrays and files, from `paddle.v2`."""

from collections.abc import Iterator
from typing import Any, NoReturn

from paddle.reader.types import Reader
from refluid.errors import Unsupported

__all__ = ["cloud_reader", "np_array", "text_file"]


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


def cloud_reader(
    paths: list[str], etcd_endpoints: str, timeout_sec: int = 5, buf_size: int = 64
) -> NoReturn:
    """Not offered: it took its tasks from PaddleCloud's master server."""
    raise Unsupported(
        "cloud_reader needs PaddleCloud's master server, which refluid does not offer. "
        "Share files out with paddle.dataset.common.cluster_files_reader."
    )
