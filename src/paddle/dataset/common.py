"""The cache folder, downloads into it, and splitting a data set among trainers."""

import functools
import hashlib
import importlib
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from paddle import _src
from paddle._src.reader.batch import batch
from paddle._src.reader.creator import matching_files
from paddle._src.reader.types import Reader
from refluid.formats.folder import save_file
from refluid.formats.paths import StrPath, path_inside
from refluid.formats.recordio_v2 import encode_chunk
from refluid.formats.unpickler import read_pickle

__all__ = ["DATA_HOME", "cluster_files_reader", "download", "md5file", "split"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")


def must_mkdirs(path: StrPath) -> None:
    """Make a folder and its parents, unless they exist."""
    os.makedirs(path, exist_ok=True)


def md5file(fname: StrPath) -> str:
    """A file's MD5 checksum, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """Return the path of a file in `DATA_HOME/module_name`, downloading it if it is not there.

    A file that is already there is always used, with a warning if its checksum differs.
    """
    path = path_inside(Path(DATA_HOME, module_name), save_name or url.rpartition("/")[2])
    if not path.is_file():
        from paddle._src.dataset.download import retrieve

        retrieve(url, path, md5sum)
    elif md5sum:
        status = path.stat()
        found = _checksum(path, status.st_size, status.st_mtime_ns)
        if found != md5sum.lower():
            warnings.warn(
                f"Using {path}, although its MD5 checksum is {found} and not {md5sum}. "
                f"Delete it to download {url} instead.",
                stacklevel=1,  # One place for all callers, so that each file is reported once.
            )
    return str(path)


@functools.cache
def _checksum(path: Path, size: int, modified: int) -> str:
    return md5file(path)


def fetch_all() -> None:
    """Download every data set that has a `fetch` function."""
    package = importlib.import_module("paddle.dataset")
    for name in package.__all__:
        if fetch := getattr(getattr(package, name), "fetch", None):
            fetch()


def fetch_all_recordio(path: str) -> None:
    """Convert, each into a folder of its name, the data sets that need no arguments for that."""
    package = importlib.import_module("paddle.dataset")
    for name in package.__all__:
        if name != "wmt16" and (write := getattr(getattr(package, name), "convert", None)):
            must_mkdirs(folder := os.path.join(path, name))
            write(folder)


def split(
    reader: Reader,
    line_count: int,
    suffix: str = "%05d.pickle",
    dumper: Callable[[list[Any], IO[Any]], object] = pickle.dump,
) -> None:
    """Write lists of `line_count` samples to the files `suffix % 0`, `suffix % 1` and so on.

    A `dumper` other than pickle's, such as `json.dump`, gets a text file.
    """
    if not callable(dumper):
        raise TypeError("dumper must be a function of (samples, file)")
    for index, samples in enumerate(batch(reader, line_count)()):
        with open(suffix % index, "wb" if dumper is pickle.dump else "w") as file:
            dumper(samples, file)


def convert(output_path: str, reader: Reader, line_count: int, name_prefix: str) -> None:
    """Write files `name_prefix-00000` and on, of `line_count` samples, for `creator.recordio`."""
    for index, samples in enumerate(batch(reader, line_count)()):
        chunk = encode_chunk([pickle.dumps(sample, protocol=4) for sample in samples])
        save_file(path_inside(output_path, f"{name_prefix}-{index:05d}"), chunk)


def _load_samples(file: IO[bytes]) -> Any:
    return read_pickle(file, file.name)


def cluster_files_reader(
    files_pattern: str,
    trainer_count: int,
    trainer_id: int,
    loader: Callable[[IO[Any]], Iterable[Any]] = _load_samples,
) -> Reader:
    """Read one trainer's share of the files that `split` wrote.

    The default loader takes pickles of plain data and arrays; `pickle.load` takes any. Other
    loaders get a text file.
    """
    if not callable(loader):
        raise TypeError("loader must be a function of a file")
    if not 0 <= trainer_id < trainer_count:
        raise ValueError(f"trainer_id must be from 0 to {trainer_count - 1}, not {trainer_id}")

    def samples() -> Iterator[Any]:
        for path in matching_files(files_pattern)[trainer_id::trainer_count]:
            with open(path, "rb" if loader in (_load_samples, pickle.load) else "r") as file:
                yield from loader(file)

    return samples


__getattr__ = _src.module_getattr(__name__)
