import os
import subprocess
import sys

import pytest

from refluid.cli import main

SCRIPT = """
import subprocess, sys, paddle
child = [sys.executable, "-c", "import paddle; print(paddle.__version__)"]
print(paddle.__version__, subprocess.check_output(child, text=True).strip(), *sys.argv[1:])
sys.exit(3)
"""


@pytest.fixture
def python_with_another_paddle(tmp_path):
    (tmp_path / "other/paddle").mkdir(parents=True)
    (tmp_path / "other/paddle/__init__.py").write_text("__version__ = '3.0.0'")
    path = os.pathsep.join([str(tmp_path / "other"), os.environ.get("PYTHONPATH", "")])

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return python


def test_run_selects_our_paddle_for_a_script_and_its_children(python_with_another_paddle, tmp_path):
    (tmp_path / "a script.py").write_text(SCRIPT)
    done = python_with_another_paddle("-m", "refluid", "run", tmp_path / "a script.py", "-h", 2)
    assert (done.stdout, done.returncode) == ("1.8.5 1.8.5 -h 2\n", 3)


def test_activate_refuses_once_another_paddle_is_imported(python_with_another_paddle):
    done = python_with_another_paddle("-c", "import paddle, refluid; refluid.activate()")
    assert "another paddle is already imported" in done.stderr


OLD_NAMES = """
import collections, numpy as np, paddle
from PIL import Image, ImageDraw
print(np.ones(1, np.float).dtype, Image.ANTIALIAS.name, isinstance([], collections.Sequence))
draw = ImageDraw.Draw(page := Image.new("L", (99, 99)))
draw.text((0, 0), "Hg", 255)
assert np.allclose(draw.textsize("Hg"), page.getbbox()[2:], atol=1)
"""


def test_only_run_restores_removed_names(python_with_another_paddle, tmp_path, monkeypatch):
    monkeypatch.delenv("REFLUID_REMOVED_NAMES", raising=False)
    (tmp_path / "old.py").write_text(OLD_NAMES)
    run = "-m", "refluid", "run", tmp_path / "old.py"
    assert python_with_another_paddle(*run).stdout == "float64 LANCZOS True\n"
    plain = python_with_another_paddle("-c", "import refluid; refluid.activate()" + OLD_NAMES)
    assert "has no attribute 'float'" in plain.stderr
    monkeypatch.setenv("REFLUID_REMOVED_NAMES", "0")
    assert "has no attribute 'float'" in python_with_another_paddle(*run).stderr


def test_a_missing_script_is_one_line(capsys):
    assert main(["run", "absent.py"]) == 2
    assert capsys.readouterr().err == "refluid run: there is no file absent.py\n"
