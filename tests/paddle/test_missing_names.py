import importlib.util

import pytest

import paddle
import paddle.fluid as fluid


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
