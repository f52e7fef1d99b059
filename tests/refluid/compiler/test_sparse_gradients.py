"""Large tables get sparse gradients under plain SGD, asked for or not."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from running import assert_pass_changes_nothing, planned

PASS, ROWS = "sparsify_sgd_gradients", 2**14
FEED = {"ids": np.array([[3], [ROWS - 1], [3], [0]]), "label": np.array([[5], [5], [9], [0]])}


def network(loss):
    ids, label = (fluid.data(name, [None, 1], "int64") for name in FEED)
    x = layers.embedding(ids, [ROWS, 20], padding_idx=0, param_attr="table")
    return layers.mean(loss(x, label))


def sparse_count(fetches):
    return sum(node.attrs.get("is_sparse", False) for node in planned(fetches, FEED).walk())


@pytest.mark.parametrize(
    "loss",
    [lambda x, y: layers.hsigmoid(x, y, ROWS), lambda x, y: layers.nce(x, y, ROWS, seed=1)],
    ids=["hsigmoid", "nce"],
)
def test_training_is_the_same(loss):
    cost = network(loss)
    fluid.optimizer.SGD(0.5).minimize(cost)
    assert sparse_count([cost]) == 2
    assert_pass_changes_nothing(PASS, [cost], FEED)


@pytest.mark.parametrize("reader", ["momentum", "regularizer", "fetch", "tied layer"])
def test_a_gradient_stays_dense_for_other_readers(reader):
    tied = {"param_attr": "table"} if reader == "tied layer" else {}
    cost = network(lambda x, _: layers.fc(layers.fc(x, ROWS), 20, **tied))
    decay = fluid.regularizer.L2Decay(0.1) if reader == "regularizer" else None
    if reader == "momentum":
        fluid.optimizer.Momentum(0.5, 0.9).minimize(cost)
    else:
        fluid.optimizer.SGD(0.5, regularization=decay).minimize(cost)
    assert sparse_count([cost, *["table@GRAD"] * (reader == "fetch")]) == 0
