import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.compiler import Options
from refluid.compiler.optimize import lowered_graph, optimize
from running import assert_pass_changes_nothing, run


def launches(fetches, feeds):
    options, names = Options(), [each.name for each in fetches]
    graph = lowered_graph(fluid.default_main_program().ir, list(feeds), names, options)
    return [node.type for node in optimize(graph, options).nodes]


@pytest.mark.parametrize(("rows", "width", "k"), [(1, 1, 1), (9, 4, 4), (70, 300, 1), (70, 300, 5)])
def test_top_k_and_accuracy_with_ties_and_nan(rows, width, k):
    x, label = fluid.data("x", [None, width]), fluid.data("label", [None, 1], "int64")
    counts = [layers.create_tensor("int32") for _ in range(2)]
    fetches = [*layers.topk(x, k), layers.accuracy(x, label, k, *counts), *counts]
    assert launches(fetches, ["x", "label"]) == ["run_command_buffer"]
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 1 + width // 2, (rows, width)).astype("float32")
    scores[::3, width // 2], scores[1::4, 0] = np.nan, -np.inf
    best = np.argsort(-np.nan_to_num(scores, nan=1e9), axis=1, kind="stable")
    labels = best[np.arange(rows), np.arange(rows) % min(2 * k, width), None]
    values, indices, fraction, correct, total = run(fetches, x=scores, label=labels)
    np.testing.assert_array_equal(indices, best[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(scores, best[:, :k], 1))
    hits = (best[:, :k] == labels).sum()
    assert (correct.dtype, correct.tolist(), total.tolist()) == (np.int32, [hits], [rows])
    np.testing.assert_allclose(fraction, [hits / rows], 1e-6)


@pytest.mark.parametrize("name", ["fuse_softmax_loss", "make_command_buffers"])
def test_a_step_that_reports_its_accuracy_is_one_launch(name):
    logits, label = (
        layers.fc(fluid.data("x", [None, 3]), 4),
        fluid.data("label", [None, 1], "int64"),
    )
    losses, probabilities = layers.softmax_with_cross_entropy(logits, label, return_softmax=True)
    fetches = [layers.mean(losses), probabilities, layers.accuracy(probabilities, label, k=2)]
    fluid.optimizer.SGD(0.1).minimize(fetches[0])
    feed = {"x": sample(5, 3), "label": np.array([[2], [0], [3], [1], [3]])}
    assert launches(fetches, feed) == ["run_command_buffer"]
    assert_pass_changes_nothing(name, fetches, feed)


@pytest.mark.parametrize(
    ("chance", "loss"), [(0.5, np.log(2)), (2.0**-140, 140 * np.log(2)), (0, 1e20)]
)
def test_the_cross_entropy_of_a_tiny_probability(chance, loss):
    x, label = fluid.data("x", [None, 2]), fluid.data("label", [None, 1], "int64")
    total = layers.mean(layers.cross_entropy(x, label))
    assert launches([total], ["x", "label"]) == ["run_command_buffer"]
    found = run(total, x=np.array([[chance, 1 - chance]], "float32"), label=np.array([[0]]))
    np.testing.assert_allclose(found, [loss], 1e-6)
