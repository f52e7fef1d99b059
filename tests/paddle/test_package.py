import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import paddle
from paddle import compat
from paddle.utils.plot import Ploter


def test_subpackages_load_on_first_use():
    script = """
import sys, paddle
assert "numpy" not in sys.modules
import paddle.batch
assert callable(paddle.batch) and paddle.reader.decorator.shuffle and paddle.utils.Ploter
assert paddle.dataset.mnist.train and paddle.dataset.image.load_image
assert not {"torch", "PIL", "pooch", "matplotlib", "scipy", "rich"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_name_says_so():
    with pytest.raises(AttributeError, match=r"does not offer paddle\.nn"):
        _ = paddle.nn


def test_version(capsys):
    paddle.version.show()
    assert capsys.readouterr().out == "full_version: 1.8.5\nmajor: 1\nminor: 8\npatch: 5\nrc: 0\n"


def test_text_and_bytes():
    assert compat.to_text({b"k": "é".encode(), "n": 1}) == {"k": "é", "n": 1}
    assert compat.to_bytes({"é", None}, "latin-1") == {b"\xe9", None}
    words = [b"a", "b"]
    assert compat.to_text(words) is not words
    assert compat.to_text(words, inplace=True) is words
    assert words == ["a", "b"]


def test_halves_round_away_from_zero():
    assert [compat.round(x) for x in (0.5, 2.5, -2.5, 0.4)] == [1, 3, -3, 0]
    assert compat.round(0.125, 2) == 0.13


def test_ploter_draws_until_it_is_reset(tmp_path):
    def is_coloured():
        ploter.plot(str(tmp_path / "cost.png"))
        return np.ptp(np.array(Image.open(tmp_path / "cost.png"))[:, :, :3], axis=2).any()

    ploter = Ploter(r"cost $\x$", "unused")
    for step in range(3):
        ploter.append(r"cost $\x$", step, np.float32([step**2]))
    assert is_coloured()
    ploter.reset()
    assert not is_coloured()
    with pytest.raises(ValueError, match="Did you mean 'unused'"):
        ploter.append("unusde", 0, 0)


def test_ploter_without_a_path_needs_a_notebook(monkeypatch):
    with pytest.warns(UserWarning, match="needs a path"):
        Ploter("cost").plot()
    shown = []
    display = SimpleNamespace(clear_output=lambda wait: None, display=shown.append, Image=bytes)
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=object, display=display)
    )
    Ploter("cost").plot()
    monkeypatch.setenv("DISABLE_PLOT", "True")
    Ploter("cost").plot()
    assert [picture[:4] for picture in shown] == [b"\x89PNG"]


def test_slow_modules_wait_for_a_use_or_a_star():
    code = """
import sys, paddle.fluid
assert not {"paddle.fluid.dygraph", "paddle.fluid.contrib"} & set(sys.modules)
from paddle.fluid import *
assert dygraph.declarative and contrib.layers and layers.fc and Executor
assert not {"torch._dynamo", "sympy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("module", "offered", "helpers"),
    [
        ("fluid.executor", {"Executor", "global_scope"}, {"Any", "np", "partial", "prepare"}),
        ("fluid.framework", {"Program", "cpu_places", "unique_name"}, {"block", "program"}),
        ("fluid.optimizer", {"SGD", "AdamOptimizer"}, {"clip", "state"}),
        ("v2.layer", {"data", "fc"}, {"images", "steps"}),
    ],
)
def test_a_star_import_brings_no_helpers(module, offered, helpers):
    names = {}
    exec(f"from paddle.{module} import *", names)
    assert offered <= set(names) and helpers.isdisjoint(names)
