import inspect

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.core.dispatch import reference_mode
from refluid.core.interpreter import interpreting
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.ir import LoD
from refluid.ops.nn.embedding_bags import Bag, embedding_bags
from running import assert_pass_changes_nothing, planned_types, run, sequences, start, stored

pytestmark = pytest.mark.usefixtures("device")

HEIGHT = 11


def slot(name, pool="sum", width=4, table=None, pad_value=0.0, dtype="int64", **options):
    ids = fluid.data(name, [None, 1], dtype, lod_level=1)
    rows = layers.embedding(ids, [HEIGHT, width], param_attr=table or f"{name}.w", **options)
    return layers.sequence_pool(rows, pool, pad_value=pad_value) if pool else rows


def feed_of(pooled, single=(), rows=5, longest=3):
    rng = np.random.RandomState(0)
    lengths = {name: rng.randint(0, longest + 1, rows).tolist() for name in pooled}
    lengths |= {name: [1] * rows for name in single}
    return {
        name: sequences(rng.randint(0, HEIGHT, (sum(each), 1)), each)
        for name, each in lengths.items()
    }


def trained(out, optimizer=None):
    loss = layers.mean(layers.square(layers.fc(out, 3)))
    (optimizer or fluid.optimizer.Adagrad(0.1)).minimize(loss)
    return loss


@pytest.fixture(params=["kernel", "reference"])
def implementation(request):
    if request.param == "kernel":
        yield
    else:
        with reference_mode():
            yield


@pytest.mark.usefixtures("implementation")
def test_values_follow_the_formula():
    pools = {"a": "sum", "b": "average", "c": "sqrt"}
    out = layers.concat([slot(n, pool, pad_value=7, padding_idx=3) for n, pool in pools.items()], 1)
    assert planned_types([out], pools) == ["embedding_bags"]
    start()
    got = run(out, **{n: sequences([[1], [3], [2], [5]], [3, 0, 1]) for n in pools})
    for at, (name, divisor) in enumerate(zip(pools, [1, 3, 3**0.5])):
        table = stored(f"{name}.w")
        wanted = [(table[1] + table[2]) / divisor, [7] * 4, table[5]]
        np.testing.assert_allclose(got[:, 4 * at : 4 * at + 4], wanted, rtol=1e-5)


@pytest.mark.usefixtures("implementation")
@pytest.mark.parametrize("rows", [5, 700])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_slots_of_every_kind_train_as_their_layers_do(is_sparse, rows):
    parts = [
        slot("a", "sum", table="shared", is_sparse=is_sparse),
        slot("b", "average", width=21, is_sparse=is_sparse, padding_idx=2, pad_value=0.5),
        slot("c", "sqrt", table="shared", is_sparse=is_sparse, padding_idx=-1),
        slot("d", None, table="shared", is_sparse=is_sparse, padding_idx=0),
        slot("e", "sum", width=1, is_sparse=not is_sparse),
    ]
    out = layers.concat(parts, axis=-1)
    assert planned_types([out], "abcde") == ["embedding_bags"]
    feed = feed_of("abce", "d", rows)
    assert_pass_changes_nothing("fuse_embedding_bags", [out, trained(out)], feed)


def test_other_parts_stay_in_the_concat():
    fetched = slot("c")
    dense = fluid.data("x", [None, 2])
    parts = [slot("a"), slot("b"), dense, fetched, slot("d", "max"), slot("e"), slot("f")]
    out = layers.concat(parts, 1)
    kinds = planned_types([out, fetched], "abcdefx")
    assert (kinds.count("embedding_bags"), kinds.count("sequence_pool")) == (2, 2)
    feed = feed_of("abcdef") | {"x": np.ones((5, 2), "float32")}
    assert_pass_changes_nothing("fuse_embedding_bags", [out, fetched, trained(out)], feed)


@pytest.mark.parametrize(
    "join",
    [
        lambda rows: layers.concat(rows, 1),
        lambda rows: layers.concat(rows, 2),
        lambda rows: layers.concat([layers.reshape(each, [-1, 4]) for each in rows], 1),
        lambda rows: layers.stack([layers.squeeze(each, [1]) for each in rows], 1),
    ],
)
def test_one_id_a_slot_in_one_table(join):
    ids = [fluid.data(name, [None, 1], "int64", lod_level=1) for name in "abc"]
    out = join([fluid.embedding(each, [HEIGHT, 4], True, param_attr="w") for each in ids])
    assert planned_types([out], "abc") == ["embedding_bags"]
    feed = feed_of("", "abc")
    assert_pass_changes_nothing("fuse_embedding_bags", [out, trained(out)], feed)
    (found,) = fluid.Executor(fluid.CPUPlace()).run(None, feed, [out], return_numpy=False)
    assert found.recursive_sequence_lengths() == [[1] * 5]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_factorization_machine(is_sparse):
    vectors = [slot(name, table="w", is_sparse=is_sparse) for name in "abc"]
    deep, pairs = layers.concat(vectors, 1), layers.square(layers.sums(vectors))
    out = layers.fc(deep, 4) + pairs
    kinds = planned_types([out], "abc")
    assert (kinds.count("embedding_bags"), kinds.count("lookup_table")) == (2, 0)
    assert_pass_changes_nothing("fuse_embedding_bags", [out, trained(out)], feed_of("abc"))


def test_rows_that_follow_one_another_are_not_fused():
    assert "embedding_bags" not in planned_types([layers.concat([slot("a"), slot("b")], 0)], "ab")


@pytest.mark.usefixtures("implementation")
@pytest.mark.parametrize("rows", [0, 3])
def test_slots_without_ids(rows):
    out = layers.concat([slot("a", pad_value=2, is_sparse=True), slot("b", "average")], 1)
    fluid.optimizer.SGD(0.1).minimize(layers.reduce_sum(out))
    start()
    found = run(out, **feed_of("ab", rows=rows, longest=0))
    np.testing.assert_array_equal(found, np.tile([2] * 4 + [0] * 4, (rows, 1)))


@pytest.mark.parametrize("bad", [-1, HEIGHT])
def test_a_bad_id_names_its_layer_and_changes_nothing(bad):
    ids = fluid.data("b", [None, 1], "int64", lod_level=1)
    rows = layers.embedding(ids, [HEIGHT, 4], param_attr="b.w", is_sparse=True)
    built_at = inspect.currentframe().f_lineno - 1
    loss = trained(layers.concat([slot("a"), layers.sequence_pool(rows, "sum"), slot("c")], 1))
    start()
    before = stored("a.w")
    with pytest.raises(fluid.core.EnforceNotMet) as caught:
        run(loss, **feed_of("ac", rows=2), b=sequences([[1], [bad]], [1, 1]))
    first, table, given, line = str(caught.value).split("\n")[:4]
    assert first == f"operator lookup_table: the id {bad} is outside the range [0, {HEIGHT})"
    assert (table, given) == ("  W = b.w: float32[11, 4]", "  Ids = b: int64[2, 1] in 2 sequences")
    assert line == f"  built at {__file__}:{built_at}"
    np.testing.assert_array_equal(stored("a.w"), before)


def test_slots_that_do_not_fit_name_their_layers():
    out = layers.concat([slot("a"), slot("b")], 1)
    start()
    with pytest.raises(
        fluid.core.EnforceNotMet, match="concat: input 1 has 2 rows, and the first 5"
    ):
        run(out, **feed_of("a"), **feed_of("b", rows=2))
    with pytest.raises(fluid.core.EnforceNotMet, match=r"sequence_pool: it needs seq.*\n  Ids = b"):
        run(out, **feed_of("a"), b=np.zeros((5, 1), "int64"))


@pytest.mark.usefixtures("implementation")
def test_the_vjp_agrees_with_the_tape():
    tables = [torch.randn(HEIGHT, width, requires_grad=True) for width in (19, 3)]
    kinds = [(0, 1, "AVERAGE"), (1, -1, "SQRT"), (0, -1, "SUM"), (0, 4, None)]
    bags = [Bag(*kind, 0.5, None, None) for kind in kinds]
    ids = [Ragged(torch.tensor([1, 4, 1]), LoD.from_lengths([[2, 0, 1]]))] * 4
    attrs, grad = {"bags": bags, "sparse": [True, False]}, torch.randn(3, 60)
    with reference_mode():
        out = embedding_bags(tables, ids, row_shape=[60], **attrs).rows
    wanted = torch.autograd.grad(out, tables, grad)
    with interpreting(lambda op, values, attrs, *_: op(*values, **attrs)):
        (rows, dense), _ = embedding_bags.vjp_rule(grad, tables, ids, **attrs)
    assert isinstance(rows, SparseRows)
    torch.testing.assert_close([rows.dense(), dense], [wanted[0].to_dense(), wanted[1]])
