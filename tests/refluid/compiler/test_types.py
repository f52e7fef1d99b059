"""The graph is typed from the real feeds and weights, of which declared shapes are only hints."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.core.shapes import same_size
from refluid.errors import EnforceNotMet
from running import planned, run, start, store, stored


def test_a_bias_that_is_fed_as_a_matrix_is_added_row_by_row():
    x, bias = layers.data("x", [2]), layers.data("bias", [3], append_batch_size=False)
    out = layers.fc(x, 3, param_attr="w", bias_attr=False) + bias
    start()
    for given in sample(3), sample(4, 3), sample(4, 1), sample(3):
        expected = sample(4, 2) @ stored("w") + given
        np.testing.assert_allclose(run(out, x=sample(4, 2), bias=given), expected, rtol=1e-5)


def test_weights_may_change_their_shapes_between_runs():
    out = layers.fc(fluid.data("x", [None, 2]), 3, param_attr="w", bias_attr="b")
    start()
    for width, biases in (3, 3), (5, 5), (5, 1), *((n, n) for n in range(6, 12)), (3, 1):
        store("w", sample(2, width))
        store("b", sample(biases))
        expected = sample(4, 2) @ sample(2, width) + sample(biases)
        np.testing.assert_allclose(run(out, x=sample(4, 2)), expected, rtol=1e-5, atol=1e-7)


def test_an_image_without_a_batch_axis_is_refused():
    out = layers.conv2d(layers.data("image", [3, 6, 6]), 2, 3)
    start()
    with pytest.raises(
        EnforceNotMet, match=r"operator conv2d: .*\n  Input = image: float32\[3, 6, 6"
    ):
        run(out, image=sample(3, 6, 6))


def test_a_branch_is_held_to_its_shapes_only_if_it_runs():
    image, wanted = layers.data("image", [3, 6, 6]), fluid.data("wanted", [1], "bool")
    out = layers.cond(wanted, lambda: layers.conv2d(image, 3, 1), lambda: image * 2)
    start()
    assert run(out, image=np.ones((3, 6, 6), "f"), wanted=[False]).sum() == 216
    with pytest.raises(EnforceNotMet, match="operator conv2d"):
        run(out, image=sample(3, 6, 6), wanted=[True])


def test_unknown_sizes_have_symbols_that_follow_them():
    x, y = fluid.data("x", [None, 2]), fluid.data("y", [None, 2])
    outputs = [layers.fc(x, 3), x + layers.tanh(x), x + y]
    graph = planned(outputs, ["x", "y"])
    batch = graph.feeds["x"].spec.shape[0]
    assert [same_size(out.spec.shape[0], batch) for out in graph.fetches] == [True, True, False]


def test_a_variable_that_grows_in_a_loop_has_no_fixed_size():
    def grow(step, rows):
        return step + 1, layers.concat([rows, layers.ones([1, 2], "float32")])

    first = [layers.zeros([1], "int64"), layers.zeros([1, 2], "float32")]
    _, rows = layers.while_loop(lambda step, _: step < 3, grow, first)
    assert planned([rows], []).fetches[0].spec.shape == (-1, 2)
    assert run(rows).shape == (4, 2)


def test_labels_may_be_fed_with_more_axes_of_one_than_were_declared():
    loss = layers.softmax_with_cross_entropy(
        layers.data("x", [2]), layers.data("y", [1], dtype="int64")
    )
    found = run(loss, x=np.zeros((3, 2), "float32"), y=np.ones((3, 1, 1), "int64"))
    np.testing.assert_allclose(found, np.full((3, 1), np.log(2)), rtol=1e-6, strict=False)
    assert found.shape == (3, 1)
