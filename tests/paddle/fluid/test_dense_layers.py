"""What rows cannot say about activations, reductions, norms and losses."""

from functools import partial

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle._src.fluid.framework.emit import emit_named
from paddle.fluid import layers
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import VarType


def run(*fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=list(fetches))


def rows_and_labels(width=4):
    x = fluid.data("x", [None, width])
    x.stop_gradient = False
    return x, fluid.data("label", [None, 1], "int64")


LOSSES_OF_LABELS = [
    layers.cross_entropy,
    layers.softmax_with_cross_entropy,
    layers.bpr_loss,
    partial(layers.nce, num_total_classes=4),
    partial(layers.hsigmoid, num_classes=4),
    partial(layers.sampled_softmax_with_cross_entropy, num_samples=2),
]


@pytest.mark.parametrize("bad", [-2, 4, 7919])
@pytest.mark.parametrize("loss", LOSSES_OF_LABELS)
def test_a_label_out_of_range_is_shown(loss, bad):
    cost = loss(*rows_and_labels())
    with pytest.raises(EnforceNotMet, match=f"label {bad} is outside"):
        run(cost, x=sample(2, 4, low=0.1), label=np.array([[1], [bad]]))


@pytest.mark.parametrize("loss", LOSSES_OF_LABELS)
def test_labels_must_be_as_many_as_rows(loss):
    cost = loss(*rows_and_labels())
    with pytest.raises(EnforceNotMet):
        run(cost, x=sample(3, 4, low=0.1), label=np.array([[1]]))


@pytest.mark.parametrize(
    "loss", [layers.sigmoid_cross_entropy_with_logits, layers.smooth_l1, layers.log_loss]
)
def test_a_loss_does_not_broadcast_its_label(loss):
    cost = loss(fluid.data("x", [None, 1]), fluid.data("y", [None, 1]))
    with pytest.raises(EnforceNotMet, match=r"\[3, 1\], not \[1, 1\]"):
        run(cost, x=sample(3, 1), y=sample(1, 1))


@pytest.mark.parametrize(
    "layer",
    [
        *LOSSES_OF_LABELS,
        lambda x, _: layers.softmax(x),
        lambda x, _: layers.softmax_with_cross_entropy(x, x, soft_label=True),
        lambda x, _: layers.reduce_max(x, 1),
        lambda x, _: layers.cumsum(x, 0, exclusive=True),
        lambda x, _: layers.layer_norm(x),
        lambda x, _: layers.matmul(x, x, transpose_y=True),
        lambda x, _: layers.cos_sim(x, x),
        lambda x, _: layers.smooth_l1(x, x),
    ],
)
def test_an_empty_batch_gives_no_rows(layer):
    x, label = rows_and_labels()
    out = layer(x, label)
    values, grad = run(out, *fluid.gradients(out, x), x=sample(0, 4), label=np.zeros((0, 1), int))
    assert (len(values), grad.shape) == (0, (0, 4))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x, ids: layers.relu(ids), TypeError, "relu: .* not int64"),
        (lambda x, ids: layers.softmax(np.zeros(3)), TypeError, "must be a Variable"),
        (lambda x, ids: layers.reduce_all(x), TypeError, "bool"),
        (lambda x, ids: layers.elementwise_add(x > 0, x > 1), TypeError, "not bool"),
        (lambda x, ids: layers.less_than(x, x, force_cpu=x), TypeError, "force_cpu is a bool"),
        (lambda x, ids: layers.reduce_sum(x, 2), EnforceNotMet, "axis 2 is out of range"),
        (lambda x, ids: layers.topk(x, 5), EnforceNotMet, "k is 5"),
        (lambda x, ids: layers.matmul(x, fluid.data("y", [3, 2])), EnforceNotMet, "4 columns"),
        (lambda x, ids: x + fluid.data("y", [3]), EnforceNotMet, "do not broadcast"),
        (lambda x, ids: layers.cross_entropy(x, x), EnforceNotMet, "Label must have shape"),
        (lambda x, ids: layers.prelu(x, "some"), ValueError, "'some'"),
        (lambda x, ids: layers.kldiv_loss(x, x, "most"), ValueError, "'most'"),
        (lambda x, ids: layers.label_smooth(x, epsilon=2), ValueError, "epsilon"),
        (lambda x, ids: layers.nce(x, ids, 5, sampler="custom_dist"), ValueError, "custom_dist"),
        (lambda x, ids: layers.hsigmoid(x, ids, 5, is_custom=True), ValueError, "path_table"),
    ],
)
def test_mistakes_are_refused_when_the_layer_is_called(build, error, message):
    with pytest.raises(error, match=message):
        build(*rows_and_labels())


def test_matmul_refuses_heads():
    x, block = fluid.data("x", [4, 4]), fluid.default_main_program().global_block()
    with pytest.raises(Unsupported, match="head_number"):
        block.append_op("matmul", {"X": x, "Y": x}, {"Out": block.create_var()}, {"head_number": 2})


def test_swish_honours_beta():
    x = sample(5)
    (out,) = run(layers.swish(fluid.data("x", [5]), beta=3.0), x=x)
    np.testing.assert_allclose(out, x / (1 + np.exp(-3 * x)), rtol=1e-5)


@pytest.mark.parametrize("k", [1, 2, 7, 40])
def test_topk_orders_ties_as_a_stable_sort_does(k):
    x = np.random.RandomState(k).randint(0, 25, (30, 40)).astype("float32")
    values, places = run(*layers.topk(fluid.data("x", [None, 40]), k), x=x)
    np.testing.assert_array_equal(places, np.argsort(-x, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :k])


def test_large_transposed_products_and_their_gradients():
    x, y = fluid.data("x", [2, 96, 128]), fluid.data("y", [160, 128])
    x.stop_gradient = y.stop_gradient = False
    out = layers.matmul(x, y, transpose_y=True)
    a, b = sample(2, 96, 128), sample(160, 128)
    got = run(out, *fluid.gradients(layers.square(out), [x, y]), x=a, y=b)
    product = a @ b.T
    wanted = product, 2 * product @ b, 2 * np.einsum("bij,bik->jk", product, a)
    for value, expected in zip(got, wanted):
        np.testing.assert_allclose(value, expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    "layer",
    [
        layers.softmax_with_cross_entropy,
        lambda x, label: layers.cross_entropy(layers.softmax(x), label),
        lambda x, _: layers.square(layers.reduce_max(x, 1)),
        lambda x, _: layers.hard_swish(x),
        lambda x, _: layers.tanh(layers.layer_norm(x)),
    ],
)
def test_second_derivatives_match_finite_differences(layer):
    x, label = fluid.data("x", [2, 4], "float64"), fluid.data("label", [2, 1], "int64")
    x.stop_gradient = False
    penalty = layers.reduce_sum(layers.square(*fluid.gradients(layer(x, label), x)))
    (second,) = fluid.gradients(penalty, x)
    at, step = sample(2, 4).astype("float64"), 1e-6 * sample(2, 4, seed=1).astype("float64")
    labels = np.array([[1], [3]])
    (above, _), (below, slope) = (
        run(penalty, second, x=at + s, label=labels) for s in (step, -step)
    )
    assert (slope * step).sum() == pytest.approx((above - below).item() / 2, rel=1e-3)


def test_clipping_merges_the_rows_of_a_sparse_gradient_and_keeps_it_sparse():
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [4, 1], is_sparse=True)
    ((_, grad),) = fluid.backward.append_backward(layers.reduce_sum(rows))
    clipped = layers.clip(grad, -1.5, 1.5), layers.clip_by_norm(grad, 1.0)
    assert [each.type for each in clipped] == [VarType.SELECTED_ROWS] * 2
    squared = emit_named("squared_l2_norm", "n", X=grad)
    by_value, by_norm, norm = run(*clipped, squared, ids=np.array([[2], [0], [2]]))
    np.testing.assert_allclose(by_value.ravel(), [1, 0, 1.5, 0])
    np.testing.assert_allclose(by_norm.ravel(), np.array([1, 0, 2, 0]) / 5**0.5, rtol=1e-6)
    assert norm == [5]


def custom_tree(x, label, **options):
    nodes = layers.assign(np.array([[1, 2, -1], [1, 4, 3]]))
    return layers.hsigmoid(
        x, label, 6, path_table=nodes, path_code=nodes % 2, is_custom=True, **options
    )


@pytest.mark.parametrize("loss", [custom_tree, partial(layers.nce, num_total_classes=6, seed=1)])
def test_is_sparse_gives_the_weight_the_same_gradient_as_rows(loss):
    x, label = rows_and_labels()
    ones = fluid.ParamAttr(initializer=fluid.initializer.Constant(1.0))
    costs = [loss(x, label, param_attr=ones, is_sparse=sparse) for sparse in (False, True)]
    grads = {
        p.name[-5:]: g for p, g in fluid.backward.append_backward(layers.mean(layers.sums(costs)))
    }
    assert [name for name, g in grads.items() if g.type is VarType.SELECTED_ROWS] == ["1.w_0"]
    dense, rows = run(grads["0.w_0"], grads["1.w_0"], x=sample(2, 4), label=np.array([[1], [3]]))
    assert dense.any()
    np.testing.assert_allclose(rows, dense, atol=1e-6)


CUSTOM = np.array([0.5, 0.0, 0.05, 0.3, 0.15])


@pytest.mark.parametrize(
    ("sampler", "chances"),
    [
        ("uniform", np.full(5, 0.2)),
        ("log_uniform", np.append(np.log1p(1 / np.arange(1, 5)) / np.log(5), 0)),
        ("custom_dist", CUSTOM),
    ],
)
def test_nce_draws_classes_as_often_as_its_sampler_says(sampler, chances):
    draws = 40_000
    cost = layers.nce(
        *rows_and_labels(), 5, num_neg_samples=draws, sampler=sampler, custom_dist=CUSTOM, seed=3
    )
    grads = {
        p.name: g for p, g in fluid.backward.append_backward(layers.mean(cost * (draws + 1.0)))
    }
    (pull,) = run(grads["nce_0.b_0"], x=np.zeros((1, 4), "float32"), label=np.array([[0]]))
    # With every score at zero, the label pulls its bias by about -1/2 and each draw by this much.
    each_draw = 0.25 / (0.5 + draws * chances)
    counts = (pull.ravel() + 0.5 * (np.arange(5) == 0)) / each_draw
    np.testing.assert_allclose(counts / draws, chances, atol=0.01)


def sampled(classes, count):
    x, label = rows_and_labels(classes)
    outputs = emit_named(
        "sample_logits", "drawn", Logits=x, Labels=label, num_samples=count, seed=5
    )
    return run(*outputs, x=np.zeros((2, classes), "float32"), label=np.array([[0], [40]]))


def test_sample_logits_draws_distinct_classes_and_corrects_for_their_chances():
    samples, chances, logits, _ = sampled(classes=50, count=30)
    assert samples[:, 0].tolist() == [0, 40]
    assert len(set(samples[0, 1:])) == 30 and (samples[0, 1:] == samples[1, 1:]).all()
    once = np.log1p(1 / (samples[1] + 1)) / np.log(51)
    rare = samples[1] > 10
    draws = np.log1p(-chances[1, rare]) / np.log1p(-once[rare])
    assert draws.min() > 30 and np.ptp(draws) < 0.01
    hits = (samples == samples[:, :1]) & (np.arange(31) > 0)
    assert hits.any()
    np.testing.assert_allclose(logits, np.where(hits, -1e20, -np.log(chances)), atol=1e-6)


def test_sample_logits_cannot_draw_more_classes_than_there_are():
    with pytest.raises(EnforceNotMet, match="51 distinct classes from 50"):
        sampled(classes=50, count=51)
