import importlib.util

import pytest

import paddle
import paddle.fluid as fluid
from refluid.checking import check_path


@pytest.mark.parametrize(
    ("statement", "error", "name"),
    [
        ("fluid.absent", AttributeError, "paddle.fluid.absent"),
        ("paddle.dataset.mnist.nothing", AttributeError, "paddle.dataset.mnist.nothing"),
        ("import paddle.fluid.absent", ModuleNotFoundError, "paddle.fluid.absent"),
        ("from paddle.fluid.absent.nn import Linear", ModuleNotFoundError, "paddle.fluid.absent"),
        ("from paddle.fluid import absent", ImportError, "paddle.fluid.absent"),
        ("from paddle.fluid.layers.nn import nothing", ImportError, "fluid.layers.nn.nothing"),
        ("from paddle.version import nothing", ImportError, "paddle.version.nothing"),
    ],
)
def test_a_missing_name_points_to_the_coverage_table(statement, error, name):
    with pytest.raises(error, match=rf"refluid does not offer .*{name}\..*docs/coverage\.md"):
        exec(statement, {"fluid": fluid, "paddle": paddle})


def test_a_near_match_is_suggested():
    with pytest.raises(AttributeError, match="Did you mean 'softmax'"):
        fluid.layers.sofmax  # noqa: B018


def test_probes_get_their_usual_answers():
    assert not hasattr(fluid, "absent")
    assert importlib.util.find_spec("paddle.fluid.absent") is None
    with pytest.raises(ModuleNotFoundError, match="No module named 'paddle_nothing'"):
        importlib.import_module("paddle_nothing")


def test_what_needs_an_absent_system_imports_and_counts_as_missing(tmp_path):
    code = "from paddle.fluid.contrib.utils import HDFSClient\nclass Mine(HDFSClient): pass\n"
    names = {}
    exec(code, names)
    with pytest.raises(NotImplementedError, match="only local files"):
        names["Mine"]("hadoop", {})
    (tmp_path / "a.py").write_text(code)
    found = {each.name for each in check_path(tmp_path).findings}
    assert found == {"paddle.fluid.contrib.utils.HDFSClient"}
