import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, attr, data_type, layer, op
from v2_checks import LINEAR, check, close, dense, integers, sequences, sigmoid, softmax

A, B, W = sample(5, 4, low=0.2), sample(5, 4, seed=1), sample(5, 1, low=0.1)
IDS = [2, 0, 1, 2, 2]


def length(x):
    return np.linalg.norm(x, axis=-1, keepdims=True)


def cosine(x, y):
    return (x * y).sum(1, keepdims=True) / length(x) / length(y)


def projected(term, size=0):
    return layer.mixed(size, term)


# Each layer takes the layers of A, B and W. Its formula takes its parameters.
LAYERS = {
    "fc": (lambda a, b, w: layer.fc([a, w], 3), lambda u, v, c: np.tanh(A @ u + W @ v + c)),
    "fc without bias": (lambda a, b, w: layer.fc(a, 3, LINEAR, bias_attr=False), lambda u: A @ u),
    "addto": (lambda a, b, w: layer.addto([a, b], bias_attr=True), lambda c: A + B + c),
    "concat": (lambda a, b, w: layer.concat([w, b]), lambda: np.hstack([W, B])),
    "concat of projections": (
        lambda a, b, w: layer.concat(
            [layer.identity_projection(a), layer.full_matrix_projection(b, 2)]
        ),
        lambda u: np.hstack([A, B @ u]),
    ),
    "clip": (lambda a, b, w: layer.clip(b, -0.2, 0.3), lambda: B.clip(-0.2, 0.3)),
    "cos_sim": (lambda a, b, w: layer.cos_sim(a, b, scale=5), lambda: 5 * cosine(A, B)),
    "cos_sim with several": (
        lambda a, b, w: layer.cos_sim(a, layer.concat([b, a]), size=2),
        lambda: np.hstack([cosine(A, B), np.ones((5, 1))]),
    ),
    "dot_prod": (lambda a, b, w: layer.dot_prod(a, b), lambda: (A * B).sum(1, keepdims=True)),
    "out_prod": (
        lambda a, b, w: layer.out_prod(a, b),
        lambda: (A[..., None] * B[:, None]).reshape(5, 16),
    ),
    "l2_distance": (lambda a, b, w: layer.l2_distance(a, b), lambda: length(A - B)),
    "row_l2_norm": (lambda a, b, w: layer.row_l2_norm(b), lambda: B / length(B)),
    "sum_to_one_norm": (
        lambda a, b, w: layer.sum_to_one_norm(a),
        lambda: A / A.sum(1, keepdims=True),
    ),
    "power": (lambda a, b, w: layer.power(a, w), lambda: A**W),
    "linear_comb": (
        lambda a, b, w: layer.linear_comb(layer.concat([w, -w]), b),
        lambda: W * (B[:, :2] - B[:, 2:]),
    ),
    "scale_shift": (lambda a, b, w: layer.scale_shift(a), lambda s, c: A * s + c),
    "scaling": (lambda a, b, w: layer.scaling(a, w), lambda: A * W),
    "interpolation": (lambda a, b, w: layer.interpolation([a, b], w), lambda: W * A + (1 - W) * B),
    "slope_intercept": (
        lambda a, b, w: layer.slope_intercept(a, slope=2, intercept=1),
        lambda: 2 * A + 1,
    ),
    "repeat rows": (lambda a, b, w: layer.repeat(a, 2), lambda: np.tile(A, 2)),
    "repeat values": (lambda a, b, w: layer.repeat(a, 2, False), lambda: A.repeat(2, 1)),
    "trans": (lambda a, b, w: layer.trans(a), lambda: A.T),
    "dropout scales in testing": (lambda a, b, w: layer.dropout(a, 0.25), lambda: 0.75 * A),
    "factorization_machine": (
        lambda a, b, w: layer.factorization_machine(b, 3),
        lambda v: np.einsum("ni,nj,ij->n", B, B, np.triu(v @ v.T, 1))[:, None],
    ),
    "transposed matrix": (
        lambda a, b, w: projected(layer.trans_full_matrix_projection(a), 3),
        lambda u: A @ u.T,
    ),
    "dotmul_projection": (lambda a, b, w: projected(layer.dotmul_projection(a)), lambda u: A * u),
    "scaling_projection": (lambda a, b, w: projected(layer.scaling_projection(a)), lambda u: A * u),
    "dotmul_operator": (
        lambda a, b, w: projected(layer.dotmul_operator(a, b, 3)),
        lambda: 3 * A * B,
    ),
    "offset": (lambda a, b, w: projected(layer.identity_projection(a, 1, 2)), lambda: A[:, 1:3]),
    "slices": (
        lambda a, b, w: projected(layer.slice_projection(a, [(0, 1), (2, 4)])),
        lambda: A[:, [0, 2, 3]],
    ),
    "numbers": (lambda a, b, w: 3 - (2 * a - 1) + 0.5, lambda: 4.5 - 2 * A),
    "layers": (lambda a, b, w: w + a - b * w + w * -a, lambda: W + A - B * W - W * A),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_against_its_formula(name):
    build, formula = LAYERS[name]
    output = build(dense("a", 4), dense("b", 4), dense("w", 1))
    used = paddle.topology.Topology(output).data_layers()
    check(output, [{"a": A, "b": B, "w": W}[each] for each in used], formula)


X = np.float32([[0.5, 2.0, 30.0, 50.0]])
ACTIVATIONS = {
    "Abs": (-X, X),
    "BRelu": (X - 1, [[0, 1, 24, 24]]),
    "Exp": (A, np.exp(A)),
    "Identity": (B, B),
    "Log": (X, np.log(X)),
    "Reciprocal": (X, 1 / X),
    "Relu": (B, B.clip(0)),
    "STanh": (B, 1.7159 * np.tanh(2 * B / 3)),
    "Sigmoid": (B, sigmoid(B)),
    "SoftRelu": (X, np.log1p(np.exp(X.clip(-40, 40)))),
    "SoftSign": (B, B / (1 + abs(B))),
    "Softmax": (B, softmax(B)),
    "Sqrt": (X, np.sqrt(X)),
    "Square": (B, B * B),
    "Tanh": (B, np.tanh(B)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_and_its_function_in_op(name):
    given, expected = ACTIVATIONS[name]
    x = dense("x", 4)
    check(layer.addto(x, getattr(activation, name)()), [given], lambda: expected)
    if function := getattr(op, name.lower(), None):
        check(function(x), [given], lambda: expected)


def test_sequence_softmax():
    rows = sequences(1, 3, 2)
    output = layer.addto(dense("x", 1, 1), activation.SequenceSoftmax())
    check(output, [rows], lambda: np.vstack([softmax(each, 0) for each in rows]))


def test_layers_of_integers():
    ids = integers("ids", 3)
    check(layer.embedding(ids, 2), [IDS], lambda table: table[IDS])
    check(layer.eos(ids, 2), [IDS], lambda: [1, 0, 0, 1, 1], field="id")
    a, b = dense("a", 4), dense("b", 4)
    check(
        layer.multiplex([ids, a, b, -a]), [IDS, A, B], lambda: np.stack([A, B, -A])[IDS, range(5)]
    )
    check(layer.max_id(b), [B], lambda: B.argmax(1), field="id")
    check(layer.max_id(b), [B], lambda: B.max(1, keepdims=True), field="prob")


def test_mixed_as_a_block_may_make_layers_inside_it():
    a, b = dense("a", 4), dense("b", 4)
    with layer.mixed(act=activation.Tanh(), bias_attr=True) as total:
        total += layer.identity_projection(a)
        total += layer.full_matrix_projection(b * 2)
    assert paddle.parameters.create(total).names() == ["___mixed_0__.w1", "___mixed_0__.wbias"]
    check(total, [A, B], lambda u, c: np.tanh(A + 2 * B @ u + c))


def test_printer_shows_a_layer_and_passes_it_on(capfd):
    check(layer.print(dense("a", 4), format="now %s"), [A], lambda: A)
    assert "now" in "".join(capfd.readouterr())


SPARSE = [[(0, 2.0), (5, -1.0)], [], [(3, 0.5)]]


def as_matrix(binary):
    matrix = np.zeros((3, 6))
    for row, entries in enumerate(SPARSE):
        for column, value in entries:
            matrix[row, column] = 1 if binary else value
    return matrix


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("binary", [True, False])
def test_sparse_rows_at_each_level(level, binary):
    rows = [[column for column, _ in row] for row in SPARSE] if binary else SPARSE
    items = [rows, [rows[:2], rows[2:]], [[rows[:1], rows[1:2]], [rows[2:]]]][level]
    kind = data_type.sparse_binary_vector if binary else data_type.sparse_float_vector
    x, matrix = layer.data("x", kind(6, level)), as_matrix(binary)
    hidden = layer.fc(x, 2, LINEAR)
    check(hidden, [items], lambda u, c: matrix @ u + c)
    check(
        layer.factorization_machine(x, 2),
        [items],
        lambda v: np.einsum("ni,nj,ij->n", matrix, matrix, np.triu(v @ v.T, 1))[:, None],
    )
    if level:
        check(layer.last_seq(hidden), [items], lambda u, c: matrix[1:] @ u + c)


def test_a_million_sparse_columns_stay_sparse():
    """Dense, this batch would take 400 GB."""
    x = layer.data("x", data_type.sparse_binary_vector(1_000_000))
    cost = layer.sum_cost(layer.fc(x, 1, LINEAR, param_attr=attr.Param("w", initial_std=0)))
    parameters = paddle.parameters.create(cost)
    trainer = paddle.trainer.SGD(cost, parameters, paddle.optimizer.Momentum(learning_rate=1))
    trainer.train(lambda: [[([7, 999_999],)] * 100_000])
    assert parameters["w"].nonzero()[0].tolist() == [7, 999_999]
    close(parameters["w"][7], -100_000)


def test_a_layer_of_the_wrong_kind_is_refused_by_name():
    sparse = layer.data("tags", data_type.sparse_binary_vector(6))
    for output, message in [
        (layer.addto(sparse), "'tags' holds sparse vectors, not dense"),
        (layer.fc(integers("word", 5), 2), "'word' holds integers, not dense"),
        (layer.embedding(dense("x", 5), 2), "'x' holds dense vectors, not integers"),
    ]:
        with pytest.raises(TypeError, match=message):
            paddle.inference.Inference(paddle.parameters.create(output), output)
