"""The sequence layers against loops over sequences, on random LoDs with many corners."""

from itertools import groupby, product

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import Built, Case, Tensor, many, ragged, sample
from gradient_checks import check_gradients, ones, weighted_gradients
from paddle.fluid import layers
from test_tables import assert_same

WIDTH = 2
CORNERS = [[], [0], [0, 0, 0], [1], [1, 1, 1], [0, 5, 0]]
RANDOM = [np.random.RandomState(seed).choice([0, 1, 1, 2, 7], 6).tolist() for seed in range(4)]


class Batch:
    """Random sequences of the given lengths, perhaps grouped in an outer level."""

    def __init__(self, lengths, nested):
        self.random = np.random.RandomState([len(lengths), *lengths])
        self.lengths = lengths
        cuts = np.sort(self.random.randint(0, len(lengths) + 1, 2))
        self.outer = [np.diff([0, *cuts, len(lengths)]).tolist()] if nested else []
        self.parts = self.floats(lengths)

    def floats(self, lengths, width=WIDTH):
        return [self.random.randn(n, width).astype("float32") for n in lengths]

    def ids(self, lengths, limit=3):
        return [self.random.randint(0, limit, (n, 1)) for n in lengths]

    def other_lengths(self):
        return self.random.randint(0, 4, len(self.lengths)).tolist()

    def pack(self, parts, width=WIDTH, dtype="float32", nested=True):
        rows = np.concatenate([np.empty((0, width)), *(np.reshape(p, (-1, width)) for p in parts)])
        return Tensor(rows.astype(dtype), [*(self.outer if nested else []), list(map(len, parts))])

    def pack_ids(self, parts, width=1):
        return self.pack(parts, width, "int64")


@pytest.fixture(params=list(product(CORNERS + RANDOM, [False, True])), ids=str)
def batch(request):
    return Batch(*request.param)


def dense(rows, width, dtype="float32"):
    return np.array(rows, dtype).reshape(-1, width)


def check(layer, inputs, *outputs):
    """The layer gives these outputs, and its backward pass copes with the same batch."""
    named = {f"out{index}": each for index, each in enumerate(outputs)}
    case = Case("", layer=layer, inputs=inputs, outputs=named)
    built = Built(case, free_batch=True)
    assert_same(built.run(built.outputs), case.outputs)
    floating, grads = weighted_gradients(built, ones)
    assert not floating or grads.keys() == built.sources.keys()
    for name, grad in grads.items():
        assert grad.shape == built.array(name).shape
        assert np.isfinite(grad).all()


def weights(*shape):
    values = sample(*shape)
    # Only a parameter that is not trainable keeps its initial values in a case.
    initializer = fluid.initializer.NumpyArrayInitializer(values)
    return values, fluid.ParamAttr(initializer=initializer, trainable=False)


def window(part, start, length, filler=0):
    places = range(start, start + length)
    return np.array([part[i] if 0 <= i < len(part) else part[0] * 0 + filler for i in places])


@pytest.mark.parametrize(
    ("kind", "reduce"), [("average", np.mean), ("max", np.max), ("last", lambda p, axis: p[-1])]
)
def test_pool(batch, kind, reduce):
    rows = dense([reduce(p, axis=0) if len(p) else [3] * WIDTH for p in batch.parts], WIDTH)
    inputs = {"x": batch.pack(batch.parts)}
    check(lambda x: layers.sequence_pool(x, kind, pad_value=3), inputs, Tensor(rows, batch.outer))


def test_softmax_of_scores_that_would_overflow(batch):
    parts = [p.astype("float64") + 1000 for p in batch.floats(batch.lengths, 1)]
    want = batch.pack([np.exp(p - np.logaddexp.reduce(p)) for p in parts], 1, "float64")
    check(layers.sequence_softmax, {"input": batch.pack(parts, 1, "float64")}, want)


def test_expand(batch):
    y = batch.pack_ids(batch.ids(batch.lengths))
    for level, repeats in enumerate(y.lengths):
        parts = batch.floats(batch.random.randint(0, 3, len(repeats)))
        want = [part for part, times in zip(parts, repeats) for _ in range(times)]
        check(
            lambda x, y, level=level: layers.sequence_expand(x, y, level),
            {"x": batch.pack(parts, nested=False), "y": y},
            batch.pack(want, nested=False),
        )


def test_expand_rows(batch):
    rows = dense(batch.floats([1] * len(batch.lengths)), WIDTH)
    inputs = {"x": rows, "y": batch.pack_ids(batch.ids(batch.lengths))}
    want = batch.pack([[row] * n for row, n in zip(rows, batch.lengths)])
    check(layers.sequence_expand_as, inputs, want)
    check(layers.sequence_expand, inputs, want.array)


def test_concat(batch):
    groups = [batch.parts, batch.floats(batch.other_lengths()), batch.floats(batch.lengths)]
    want = batch.pack([np.vstack(parts) for parts in zip(*groups)])
    check(layers.sequence_concat, {"input": many(*map(batch.pack, groups))}, want)


def test_reverse_and_reshape(batch):
    x = batch.pack(batch.parts)
    check(layers.sequence_reverse, {"x": x}, batch.pack([p[::-1] for p in batch.parts]))
    want = batch.pack([p.reshape(-1, 1) for p in batch.parts], 1)
    check(lambda x: layers.sequence_reshape(x, 1), {"x": x}, want)


def test_slice(batch):
    ends = [sorted(batch.random.randint(0, n + 1, 2)) for n in batch.lengths]
    inputs = {
        "input": batch.pack(batch.parts),
        "offset": dense([start for start, _ in ends], 1, "int64"),
        "length": dense([end - start for start, end in ends], 1, "int64"),
    }
    want = [part[start:end] for part, (start, end) in zip(batch.parts, ends)]
    check(layers.sequence_slice, inputs, batch.pack(want))


def test_pad_mask_and_unpad(batch):
    def layer(x):
        padded, lengths = layers.sequence_pad(x, layers.assign(np.float32([9])))
        return layers.sequence_unpad(padded, lengths), padded, layers.sequence_mask(lengths)

    padded = np.full((len(batch.parts), max(batch.lengths, default=0), WIDTH), 9, "float32")
    for row, part in zip(padded, batch.parts):
        row[: len(part)] = part
    mask, flat = (padded[:, :, 0] != 9).astype("int64"), batch.pack(batch.parts, nested=False)
    check(layer, {"x": batch.pack(batch.parts)}, flat, padded, mask)


def test_scatter(batch):
    ids, updates = batch.ids(batch.lengths), batch.floats(batch.lengths, 1)
    x = sample(len(ids), 3)
    want = x.copy()
    for row, places, values in zip(want, ids, updates):
        for place, value in zip(places, values):
            row[place] += value
    inputs = {"input": x, "index": batch.pack_ids(ids), "updates": batch.pack(updates, 1)}
    check(layers.sequence_scatter, inputs, want)


def test_enumerate(batch):
    ids = batch.ids(batch.lengths)
    want = batch.pack_ids([[window(p, i, 3, 7) for i in range(len(p))] for p in ids], 3)
    check(lambda x: layers.sequence_enumerate(x, 3, 7), {"x": batch.pack_ids(ids)}, want)


@pytest.mark.parametrize("start", [-4, -1, 2])
def test_conv(batch, start):
    weight, attr = weights(3 * WIDTH, WIDTH)
    want = [[window(p, i + start, 3).ravel() @ weight for i in range(len(p))] for p in batch.parts]
    check(
        lambda x: layers.sequence_conv(x, WIDTH, 3, 1, True, start, False, attr),
        {"x": batch.pack(batch.parts)},
        batch.pack(want),
    )


def test_row_conv(batch):
    weight, attr = weights(3, WIDTH)
    want = [[(window(p, i, 3) * weight).sum(0) for i in range(len(p))] for p in batch.parts]
    check(lambda x: layers.row_conv(x, 2, attr), {"x": batch.pack(batch.parts)}, batch.pack(want))


def distance(first, second):
    line = list(range(len(second) + 1))
    for i, token in enumerate(first, 1):
        above, line = line, [i]
        for j, other in enumerate(second):
            line.append(min(line[j] + 1, above[j + 1] + 1, above[j] + (token != other)))
    return line[-1]


def collapsed(path):
    return [token for token, _ in groupby(path) if token]


@pytest.mark.parametrize(
    "batch", [(each, False) for each in CORNERS + RANDOM], indirect=True, ids=str
)
class TestAlignment:
    def test_edit_distance(self, batch):
        heard = batch.ids(batch.lengths, 4)
        said = batch.ids([2 * n for n in batch.other_lengths()], 4)
        want = [distance(a[a != 3].tolist(), b[b != 3].tolist()) for a, b in zip(heard, said)]
        check(
            lambda x, label: layers.edit_distance(x, label, False, [3]),
            {"x": batch.pack_ids(heard), "label": batch.pack_ids(said)},
            dense(want, 1),
            [len(heard)],
        )

    def test_greedy_decoder(self, batch):
        want = batch.pack_ids([collapsed(part.argmax(1)) for part in batch.parts])
        if not len(want.array):
            want = want._replace(array=np.array([[-1]]))
        check(lambda x: layers.ctc_greedy_decoder(x, 0), {"x": batch.pack(batch.parts)}, want)

    def test_ctc_loss_adds_up_every_path(self, batch):
        labels, losses = [np.ones((n, 1)) for n in batch.other_lengths()], []
        for part, label in zip(batch.parts, labels):
            odds = np.exp(part) / np.exp(part).sum(1, keepdims=True)
            paths = product(range(WIDTH), repeat=len(part))
            fitting = (list(path) for path in paths if len(collapsed(path)) == len(label))
            chance = sum(odds[np.arange(len(part)), path].prod() for path in fitting)
            losses.append(-np.log(chance) if chance else 0)
        inputs = {"input": batch.pack(batch.parts), "label": batch.pack(labels, 1, "int32")}
        check(layers.warpctc, inputs, dense(losses, 1))


def slice_into_gru(x):
    offset, length = (layers.assign(np.int32(v)[:, None]) for v in ([1, 0, 0, 2], [2, 0, 1, 2]))
    states = layers.dynamic_gru(layers.sequence_slice(x, offset, length), 2)
    return layers.sequence_last_step(states)


def attention(x):
    query = layers.sequence_expand(layers.sequence_pool(x, "average"), x)
    shares = layers.sequence_softmax(layers.fc(layers.tanh(x + query), 1, bias_attr=False))
    context = layers.sequence_pool(
        layers.elementwise_mul(x, layers.reshape(shares, [-1]), 0), "sum"
    )
    return layers.gru_unit(context, layers.fc(context, 2), 6)[0]


def there_and_back(x):
    both = layers.sequence_concat([x, layers.sequence_reverse(layers.sequence_conv(x, 6))])
    padded, lengths = layers.sequence_pad(both, layers.assign(np.float32([0])))
    rows = layers.sequence_unpad(layers.row_conv(padded, 1), lengths)
    return layers.sequence_pool(layers.sequence_reshape(rows, 4), "max")


def second_derivative(x):
    return fluid.gradients(layers.square(attention(x)), x)[0]


@pytest.mark.parametrize("chain", [slice_into_gru, attention, there_and_back, second_derivative])
def test_gradient_of_a_chain(chain):
    inputs = {"x": ragged(sample(8, 6), [3, 0, 1, 4])}
    case = Case("", layer=chain, inputs=inputs, outputs={"out": []})
    check_gradients(case)
