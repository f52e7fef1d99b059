"""The static gradients of pointwise operators, alone and fused, against the tape."""

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from formula_cases import CALLS
from paddle._src.fluid.framework.emit import emit
from paddle.fluid import layers
from refluid.compiler import PASS_NAMES
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ops import REGISTRY
from refluid.runtime import settings
from running import planned, planned_types, run

LOSSES = "log_loss", "sigmoid_cross_entropy_with_logits"


def inputs(**shapes):
    variables = [fluid.data(name, shape) for name, shape in shapes.items()]
    for each in variables:
        each.stop_gradient = False
    return variables


def assert_as_the_tape(out, sources, feed, others=()):
    fetches = [*fluid.gradients(layers.reduce_sum(layers.square(out)), sources), *others]
    assert "run_tape" not in planned_types(fetches, feed)
    ours = run(fetches, **feed)
    with reference_mode(), settings.changed(disabled_passes=PASS_NAMES):
        taped = run(fetches, **feed)
    for one, other in zip(ours, taped, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4, strict=True)
    return fetches


@pytest.mark.parametrize(
    ("name", "attrs"),
    [each for each in CALLS if not (REGISTRY[each[0]].internal or each[0] in LOSSES)],
    ids=str,
)
def test_one_operator(name, attrs):
    x, y = inputs(x=[None, 7], y=[None, 7])
    binary = name.startswith("elementwise")
    slots = {"X": [x, y, x]} if name == "sum" else {"X": x, "Y": y} if binary else {"X": x}
    feed = {"x": sample(5, 7) * 3, "y": sample(5, 7, seed=1) + 2}
    assert_as_the_tape(emit(name, None, **slots, **attrs), [x, y][: 1 + binary], feed)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_does_not_broadcast_its_labels(name, fused):
    (x,), y = inputs(x=[400 if fused else None, 1]), fluid.data("y", [None, 1])
    probs = layers.sigmoid(x)
    out, labels = getattr(layers, name)(probs, y), np.float32([[0], [1], [-100], [0.5]])
    labels = np.tile(labels, [100 if fused else 1, 1])
    feed = {"x": sample(*labels.shape), "y": labels}
    grads = assert_as_the_tape(out / 100, [x], feed)
    for fetches in [out], grads:
        with pytest.raises(EnforceNotMet, match=name):
            run(fetches, x=feed["x"], y=labels[:1])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [([1], -1), ([3], 1), ([70], -1), ([2, 3], 0), ([2, 1, 70, 1], -1), ([1, 3, 1, 70], -1)],
)
def test_a_broadcast_is_summed_back(shape, axis, transposed):
    x, y = inputs(x=[2, 70, 70, 3] if transposed else [2, 3, 70, 70], y=shape)
    image = layers.transpose(x, [0, 3, 1, 2]) if transposed else x
    feed = {"x": sample(*x.shape) / 9, "y": sample(*shape)}
    assert_as_the_tape(layers.elementwise_mul(image, y, axis=axis), [x, y], feed)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_chain_whose_outputs_may_differ_in_shape(rows):
    x, y = inputs(x=[None, 4000], y=[None, 2000])
    first, second = layers.split(x, 2, 1)
    gate = layers.sigmoid(first) * layers.tanh(second)
    out = layers.softmax(layers.relu(gate - y)) * 99.0 + layers.softmax(gate)
    fetches = assert_as_the_tape(out, [x, y], {"x": sample(rows, 4000), "y": sample(3, 2000)})
    assert "split" not in planned_types(fetches, ["x", "y"])


def test_an_output_that_is_only_fetched_adds_nothing():
    (x,) = inputs(x=[None, 2000])
    hidden = layers.relu(x)
    assert_as_the_tape(layers.tanh(hidden), [x], {"x": sample(2, 2000)}, [layers.sqrt(hidden)])


def test_an_input_that_needs_no_gradient_gets_none():
    (x,) = inputs(x=[2, 3])
    grads = fluid.gradients(layers.reduce_sum(x * fluid.data("mask", [2, 3])), [x])
    (node,) = [node for node in planned(grads, ["x", "mask"]).nodes if node.type == "pointwise"]
    assert len(node.outputs[0]) == 1
