import subprocess
import sys

import pytest


@pytest.fixture
def run(tmp_path):
    """`refluid run` in a folder that holds the given files."""

    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-m", "refluid", "run", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run
