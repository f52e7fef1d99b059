"""Reading the files inside a data set's archive, without unpacking it."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from refluid.errors import FormatError
from refluid.formats.paths import StrPath

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


@contextmanager
def reading(path: StrPath, *more_damage: type[Exception]) -> Iterator[None]:
    """Report a damaged file by its path."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *more_damage)
    try:
        yield
    except damage as error:
        cause = str(error).partition("\n")[0].rstrip(":.")
        raise FormatError(
            f"{path} is damaged or of another kind ({cause}). Replace it, or delete it to "
            "download it again."
        ) from error


def tar_files(
    path: StrPath, wanted: Callable[[str], object], description: str
) -> Iterator[tuple[str, bytes]]:
    """The name and content of each wanted file, in the archive's order. There must be one."""
    found = False
    with reading(path), tarfile.open(path) as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.isfile() and wanted(name):
                found = True
                yield name, _content(archive, member)
    if not found:
        raise FormatError(f"{path} does not contain {description}")


def tar_file(path: StrPath, name: str) -> bytes:
    """The content of one file."""
    _, content = next(tar_files(path, name.removeprefix("./").__eq__, name))
    return content


@contextmanager
def tar_index(path: StrPath) -> Iterator[Callable[[str], bytes]]:
    """A function from name to content, for uncompressed archives that are read in any order."""
    with reading(path), tarfile.open(path) as archive:
        members = {member.name.removeprefix("./"): member for member in archive if member.isfile()}

        def read(name: str) -> bytes:
            if name not in members:
                raise FormatError(f"{path} does not contain {name}")
            return _content(archive, members[name])

        yield read


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    assert file is not None, "only regular files are read"
    return file.read()


def zip_files(path: StrPath, wanted: Callable[[str], object], description: str) -> dict[str, bytes]:
    """The content of each wanted file, sorted by name. There must be one."""
    with reading(path), zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in sorted(filter(wanted, archive.namelist()))}
    if not files:
        raise FormatError(f"{path} does not contain {description}")
    return files
