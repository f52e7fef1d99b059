"""All-or-nothing saves of one or many files, and the reads that go with them.

A save writes its files into a staging folder beside their targets, and syncs them. One rename
turns that folder into the commit marker: before it the old state stands, after it the new one.
The files then move into place and the marker is removed. If that is interrupted, readers look
in the marker first, and the next save finishes the move.
"""

import errno
import os
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from refluid.errors import FormatError
from refluid.formats.limits import quoted, shortened
from refluid.formats.paths import RESERVED_PREFIX, StrPath, path_inside

Writer = Callable[[IO[bytes]], object]

MARKER = f"{RESERVED_PREFIX}commit"
_STAGE_PREFIX = f"{RESERVED_PREFIX}stage-"


def save_files(folder: StrPath, files: Mapping[str, Writer | bytes]) -> None:
    """Save every file or none. A value is a file's bytes, or a function that writes them.

    The files get one modification time, by which a load tells which of them belong together.
    """
    folder = Path(folder)
    targets = {name: path_inside(folder, name) for name in files}
    stage = folder / f"{_STAGE_PREFIX}{uuid.uuid4().hex}"
    with _os_error_context(f"cannot save in {folder}"), ExitStack() as cleanup:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _remove_abandoned_stages(folder)
            _finish_commit(folder)
            cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
            stage.mkdir()
            cleanup.enter_context(_locked(stage))
        for name, content in files.items():
            with _os_error_context(f"cannot save {targets[name]}, so nothing was changed"):
                _check_replaceable(folder, targets[name])
                _stage_file(stage / name, content, targets[name])
        now = time.time_ns()
        for name in files:
            # Some file systems let nobody set it.
            with suppress(OSError):
                os.utime(stage / name, ns=(now, now))
        for subfolder, _, _ in os.walk(stage):
            _sync_folder(Path(subfolder))
        with _locked(folder):
            # Another save may have been killed in its commit meanwhile.
            _finish_commit(folder)
            os.replace(stage, folder / MARKER)
            _finish_commit(folder)


def save_file(path: StrPath, content: Writer | bytes) -> None:
    """Replace one file, whole or not at all."""
    save_files(Path(path).parent, {Path(path).name: content})


class SavedFolder:
    """The files of a folder, as the last committed save left them."""

    def __init__(self, folder: StrPath) -> None:
        self.path = Path(folder)
        self._pending = set(_pending_names(self.path))

    def names(self, nested: bool = True) -> list[str]:
        """Every file, and by default those in subfolders too."""
        paths = self.path.glob("**/*" if nested else "*")
        found = {path.relative_to(self.path) for path in paths if path.is_file()}
        visible = (name for name in found if RESERVED_PREFIX not in name.as_posix())
        return sorted(name.as_posix() for name in self._pending.union(visible))

    def exists(self, name: str) -> bool:
        return os.path.isfile(self._locate(name))

    def modified_at(self, name: str) -> int:
        return self._status(name).st_mtime_ns

    def saved_at(self, name: str) -> int | None:
        """The time that a save gave a file. None if its time is only that of a write or a copy."""
        status = self._status(name)
        return None if status.st_mtime_ns == status.st_ctime_ns else status.st_mtime_ns

    def _status(self, name: str) -> os.stat_result:
        with _os_error_context(f"cannot read {self.path / name}"):
            return self._locate(name).stat()

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        path = self._locate(name)
        with _os_error_context(f"cannot read {self.path / name}"):
            # Opening a pipe would wait for ever.
            if not stat.S_ISREG(path.stat().st_mode):
                raise FormatError(f"{self.path / name} is not a file")
            with path.open("rb") as file:
                yield file

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def _locate(self, name: str) -> Path:
        path = path_inside(self.path, name)
        return self.path / MARKER / name if Path(name) in self._pending else path


@contextmanager
def saved_folder(folder: StrPath) -> Iterator[SavedFolder]:
    """Read files that belong together.

    Saves in the folder wait until the block ends, so the block itself must not save there.
    """
    with _locked(Path(folder), shared=True):
        yield SavedFolder(folder)


@contextmanager
def open_saved(folder: StrPath, name: str) -> Iterator[IO[bytes]]:
    """Open one saved file. A save may replace it meanwhile, without disturbing the reader."""
    with ExitStack() as opened:
        with saved_folder(folder) as saved:
            file = opened.enter_context(saved.open(name))
        yield file


@contextmanager
def _os_error_context(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(f"{shortened(failure, 600)}: {error.strerror or error}") from error


def _check_replaceable(folder: Path, target: Path) -> None:
    """Refuse now what would stop the commit half way."""
    if target.is_dir():
        raise FormatError(f"cannot save {target}: it is a folder")
    for subfolder in target.relative_to(folder).parents:
        path = folder / subfolder
        if os.path.lexists(path) and not (path.is_dir() and os.access(path, os.W_OK)):
            raise FormatError(f"cannot save {target}: {path} is not a writable folder")


def _stage_file(path: Path, content: Writer | bytes, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        # A private checkpoint stays private. Some file systems have no modes.
        with suppress(OSError):
            shutil.copymode(target, path)
        if isinstance(content, bytes):
            file.write(content)
        else:
            content(file)
        file.flush()
        os.fsync(file.fileno())


def _pending_names(folder: Path) -> list[Path]:
    """The files that an interrupted commit has yet to move. A marker may be a stranger's."""
    marker = folder / MARKER
    names = []
    unseen = [marker] if os.path.lexists(marker) else []
    with _os_error_context(f"cannot read the unfinished save {marker}"):
        while unseen:
            path = unseen.pop()
            name, mode = path.relative_to(marker), path.lstat().st_mode
            if path != marker:
                path_inside(folder, name.as_posix())
            if stat.S_ISDIR(mode):
                unseen.extend(path.iterdir())
            elif stat.S_ISREG(mode) and path != marker:
                names.append(name)
            else:
                raise FormatError(f"{quoted(str(path))} was not left by a save; remove it")
    return sorted(names)


def _finish_commit(folder: Path) -> None:
    marker = folder / MARKER
    if not os.path.lexists(marker):
        return
    names = _pending_names(folder)
    with _os_error_context(
        f"a save in {folder} will load, but some of its files are still in {MARKER}"
    ):
        _sync_folder(folder)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(marker / name, folder / name)
        for subfolder in {parent for name in names for parent in name.parents}:
            _sync_folder(folder / subfolder)
        shutil.rmtree(marker)
        _sync_folder(folder)


def _remove_abandoned_stages(folder: Path) -> None:
    for stage in folder.glob(f"{_STAGE_PREFIX}*"):
        # A running save holds the lock on its stage.
        with _locked(stage, wait=False) as abandoned, suppress(RecursionError):
            if abandoned:
                shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def _descriptor_of(folder: Path) -> Iterator[int | None]:
    """An open folder, or None where the system or the permissions do not allow it."""
    descriptor = None
    if sys.platform != "win32":
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def _locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Lock a folder, and tell whether that worked: some network file systems have no locks."""
    with _descriptor_of(folder) as descriptor, ExitStack() as cleanup:
        locked = False
        if descriptor is not None:
            import fcntl

            mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            with suppress(OSError):
                fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
                # Closing would not release it while a forked child has the descriptor.
                cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                locked = True
        yield locked


def _sync_folder(folder: Path) -> None:
    with _descriptor_of(folder) as descriptor:
        if descriptor is not None:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise
