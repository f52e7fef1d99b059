"""Fetching one file through pooch, with a progress bar."""

import contextlib
from pathlib import Path

import pooch
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

ATTEMPTS = 3


def retrieve(url: str, path: Path, md5sum: str | None) -> None:
    """Download to `path`, which appears only once it is whole and has the right checksum."""
    for _ in range(ATTEMPTS):
        try:
            with _Bar() as bar:
                pooch.retrieve(
                    url,
                    known_hash=f"md5:{md5sum}" if md5sum else None,
                    fname=path.name,
                    path=path.parent,
                    downloader=pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16),
                )
        except (OSError, ValueError) as error:  # ValueError is a wrong checksum
            failure = error
        else:
            # pooch leaves the file private, but a cache may be shared.
            with contextlib.suppress(OSError):
                path.chmod(path.parent.stat().st_mode & 0o666)
            return
    raise RuntimeError(
        f"Cannot download {url} ({ATTEMPTS} attempts). Get that file elsewhere and save it as\n"
        f"  {path}\nThe last attempt ended with: {failure}"
    ) from None


class _Bar:
    """A rich progress bar with the methods that pooch calls."""

    total = 0

    def __enter__(self) -> "_Bar":
        self._progress = Progress(
            BarColumn(),
            DownloadColumn(),
            TransferSpeedColumn(),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self._progress.add_task("", total=None)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def update(self, size: int) -> None:
        self._progress.start()
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        if self.total:
            self._progress.reset(self._task)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
