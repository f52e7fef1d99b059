"""Reading the output of a command."""

import gzip
import io
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast


class PipeReader:
    """Streams the UTF-8 text, plain or gzipped, that `command` prints. No shell is involved.

    Args:
        bufsize: How many characters are read at a time.
        file_type: "plain" or "gzip".
    """

    def __init__(self, command: str, bufsize: int = 8192, file_type: str = "plain") -> None:
        if not isinstance(command, str):
            raise TypeError(f"command must be a string, not {type(command).__name__}")
        if file_type not in ("plain", "gzip"):
            raise TypeError(f"file_type must be 'plain' or 'gzip', not {file_type!r}")
        if bufsize < 1:
            raise ValueError(f"bufsize must be at least 1, not {bufsize}")
        self.command = command
        self.bufsize = bufsize
        self.file_type = file_type

    def get_line(self, cut_lines: bool = True, line_break: str = "\n") -> Iterator[str]:
        """Run the command. Yield its lines without `line_break`, or else uncut pieces of text."""
        pieces = self._run(newline=None if cut_lines and line_break == "\n" else "")
        yield from _cut(pieces, line_break) if cut_lines else pieces

    def _run(self, newline: str | None) -> Iterator[str]:
        with subprocess.Popen(shlex.split(self.command), stdout=subprocess.PIPE) as process:
            output = cast(IO[bytes], process.stdout)
            stream: Any = gzip.open(output) if self.file_type == "gzip" else output  # noqa: SIM115
            try:
                with io.TextIOWrapper(stream, "utf-8-sig", newline=newline) as text:
                    yield from iter(lambda: text.read(self.bufsize), "")
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, self.command)


def _cut(pieces: Iterable[str], line_break: str) -> Iterator[str]:
    unfinished = ""
    for piece in pieces:
        *lines, unfinished = (unfinished + piece).split(line_break)
        yield from lines
    if unfinished:
        yield unfinished
