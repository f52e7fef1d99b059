import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import refluid
from refluid.backends.cpu.jit import loading

ROUTINE = "pointwise.tanh"  # the quickest to compile

WARM_START = """
import sys, torch
import refluid.backends
from refluid.ops.optimizers.updates import sgd
assert "llvmlite" not in sys.modules
param = torch.ones(3)
sgd(param, torch.ones(3), torch.ones(1))
assert not param.any() and "numba" not in sys.modules
"""

SOFTMAX = """
import numba, torch
import refluid.backends
from refluid.ir import Level
from refluid.ops.sequence.segments import segment_softmax
print(segment_softmax(torch.ones(2, 1), level=Level([0, 2])).tolist(), numba.config.DISABLE_JIT)
"""

OTHER_PROCESSOR = """
import sys, torch
from kernel_oracle import Draw, assert_matches_reference
from kernel_calls import Gru, gru_layer
from refluid.backends.cpu.jit.vectors import LANES
assert LANES == int(sys.argv[1]), LANES
draw = Draw(0)
level = draw.level()
assert_matches_reference(
    draw,
    lambda x, *direction: [gru_layer(x, [Gru(*direction)], level)],
    *(draw.tensor(level.total, 300) / 9, draw.tensor(21, 63) / 4, None, None, draw.tensor(300, 63)),
)
"""


def _python(code, *arguments, **environment):
    path = os.pathsep.join(sys.path)
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | environment | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Loads a routine as a new process would, and tells whether it had to be compiled."""
    monkeypatch.setattr(loading, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(loading, "_link", lambda _name, build: build)
    announced = []
    monkeypatch.setattr(loading, "_announce", lambda: announced.append(True))

    def load():
        announced.clear()
        monkeypatch.setattr(loading, "_loaded", {})
        assert loading.load(ROUTINE).code
        return bool(announced)

    return load


def test_a_routine_is_compiled_once_and_again_if_its_file_is_damaged(compiled):
    assert [compiled(), compiled()] == [True, False]
    (path,) = loading.cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [compiled(), compiled()] == [True, False]


def test_a_cache_that_cannot_be_written_is_done_without(compiled):
    loading.cache_folder().write_text("a file in the folder's place")
    assert [compiled(), compiled()] == [True, True]


def test_a_warm_start_is_silent_and_needs_no_numba():
    for name in ("jobs.work", "updates.prepare", "updates.all_dense"):
        loading.load(name)
    if not loading.cache_path("updates.all_dense").exists():
        pytest.skip("the cache cannot be written")
    assert _python(WARM_START).stderr == ""


def test_numbas_debugging_settings_do_not_change_the_code(tmp_path):
    names = "DISABLE_JIT", "DEBUG_JIT", "DEBUGINFO", "BOUNDSCHECK", "EXTEND_VARIABLE_LIFETIMES"
    settings = {f"NUMBA_{name}": "1" for name in names} | {"NUMBA_OPT": "0"}
    result = _python(SOFTMAX, NUMBA_CACHE_DIR=str(tmp_path), **settings)
    assert result.stdout == "[[0.5], [0.5]] 1\n"


@pytest.mark.parametrize("helper", ["routines/functions.py", "jit/vectors.py", "jit/launch.py"])
def test_an_edit_to_any_helper_changes_the_cache(helper, monkeypatch, tmp_path):
    copy = shutil.copytree(Path(refluid.__file__).parent / "backends" / "cpu", tmp_path / "cpu")
    monkeypatch.setattr(loading, "__file__", str(copy / "jit" / "loading.py"))
    digest = loading._source_digest.__wrapped__
    before = digest("gru")
    assert digest("gru") == before
    with (copy / helper).open("a") as source:
        source.write("\n")
    assert digest("gru") != before


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the names are of x86 processors")
@pytest.mark.parametrize(("name", "lanes"), [("haswell", "8"), ("generic", "4")])
def test_other_processors_get_their_own_code(name, lanes):
    result = _python(OTHER_PROCESSOR, lanes, NUMBA_CPU_NAME=name)
    assert len(result.stderr.splitlines()) <= 1
