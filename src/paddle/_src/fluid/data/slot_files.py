"""Reads a data set's file, through the script's own command if it has one."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

from refluid.errors import FormatError, Unsupported
from refluid.formats.multi_slot import Column, SlotSpec, read_columns


def read_file(path: Any, pipe_command: str, slots: Sequence[SlotSpec]) -> Iterator[list[Column]]:
    """The file's samples. It is the command's standard input, so no shell sees its name."""
    source = os.fsdecode(path)
    if source.startswith(("hdfs:", "afs:")):
        raise Unsupported(f"{source}: refluid reads only local files")
    commands = ["gzip -dc"] if source.endswith(".gz") else []
    if pipe_command.strip() not in ("", "cat"):
        commands.append(pipe_command)
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open(path, "rb"))
        processes = []
        for command in commands:
            process = subprocess.Popen(command, shell=True, stdin=stream, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
            assert process.stdout
            stream.close()
            stream = process.stdout
        after = f" after {pipe_command!r}" if pipe_command in commands else ""
        yield from read_columns(stream, source + after, slots)
        for process in reversed(processes):
            # A command such as `head` may rightly stop the one before it.
            if process.wait() not in (0, *_STOPPED_BY_READER):
                raise FormatError(f"{source}: {process.args!r} failed with {process.returncode}")


# SIGPIPE, as Python and as a shell report it.
_STOPPED_BY_READER = (-13, 128 + 13)
