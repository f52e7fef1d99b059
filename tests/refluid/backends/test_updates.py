from functools import partial

import numpy as np
import pytest
import torch

from kernel_calls import adagrad, adam, momentum, sgd
from kernel_oracle import Draw
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet


def _sgd(g, rate, p):
    return [p - rate * g]


def _momentum(g, rate, p, v):
    return [p - rate * (0.8 * v + g), 0.8 * v + g]


def _nesterov(g, rate, p, v):
    return [p - rate * (g + 0.8 * (0.8 * v + g)), 0.8 * v + g]


def _adagrad(g, rate, p, m):
    return [p - rate * g / (np.sqrt(m + g * g) + 0.01), m + g * g]


def _adam(g, rate, p, m, v, power1, power2, ahead):
    m, v = 0.7 * m + 0.3 * g, 0.9 * v + 0.1 * g * g
    rate = rate * np.sqrt(1 - power2 * 0.9**ahead) / (1 - power1 * 0.7**ahead)
    return [p - rate * m / (np.sqrt(v) + 0.01), m, v, 0.7 * power1, 0.9 * power2]


ADAM = partial(adam, beta1=0.7, beta2=0.9, epsilon=0.01)
# The kernel, its formula, its moments and powers, and whether it skips untouched rows.
RULES = {
    "sgd": (sgd, _sgd, 0, 0, True),
    "momentum": (partial(momentum, mu=0.8), _momentum, 1, 0, False),
    "nesterov": (partial(momentum, mu=0.8, use_nesterov=True), _nesterov, 1, 0, False),
    "adagrad": (partial(adagrad, epsilon=0.01), _adagrad, 1, 0, True),
    "adam": (ADAM, _adam, 2, 2, False),
    "lazy adam": (partial(ADAM, lazy_mode=True), _adam, 2, 2, True),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_step_follows_numpy(both_paths, rule):
    update, formula, moments, powers, skips = RULES[rule]
    draw, calls, expected = Draw(0), [], []
    for shape in [(1,), (7, 3), (50, 2, 9), (130, 33), (5000, 1), (3, 1100)] * 8:
        state = [draw.tensor(*shape), *(draw.tensor(*shape).abs() for _ in range(moments))]
        state += [torch.tensor([draw.choice(0.2, 0.6)]) for _ in range(powers)]
        rate, grad = torch.tensor([draw.choice(0.1, 0.5)]), draw.layout(draw.tensor(*shape))
        dense, untouched = grad.numpy(), []
        if draw.flag():
            ids = draw.ids(draw.choice(0, 1, 5, 60, 3000 * (shape[0] > 1000)), shape[0])
            grad = SparseRows(ids, draw.layout(draw.tensor(len(ids), *shape[1:])), shape[0])
            dense = np.zeros(shape)
            np.add.at(dense, ids.numpy(), grad.values.numpy())
            untouched = np.setdiff1d(range(shape[0]), ids) if skips else []
        ahead = {"ahead": isinstance(grad, SparseRows)} if powers else {}
        after = formula(dense, rate.item(), *(each.double().numpy() for each in state), **ahead)
        for new, old in zip(after[: 1 + moments], state):
            new[untouched] = old.numpy()[untouched]
        param = (draw.layout(state[0]) if draw.flag() else state[0]).requires_grad_()
        calls.append([param, grad, rate, *state[1:]])
        expected.append(after)

    update(*zip(*calls))

    for (param, _, _, *rest), after in zip(calls, expected):
        for actual, wanted in zip([param.detach(), *rest], after, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


def test_a_parameter_listed_twice_takes_two_steps(both_paths):
    def state():
        return [torch.ones(9, 2), torch.zeros(9, 2), torch.zeros(9, 2), *torch.full((2, 1), 0.5)]

    def step(count, param, *rest):
        columns = param, torch.ones(9, 2), torch.ones(1), *rest
        ADAM(*([each] * count for each in columns))

    together, apart = state(), state()
    step(2, *together)
    step(1, *apart)
    step(1, *apart)
    torch.testing.assert_close(together, apart)


def test_a_graph_that_holds_the_parameter_stays_usable(both_paths):
    param = torch.ones(3, requires_grad=True)
    loss = param.square().sum()
    sgd([param], [torch.ones(3)], [torch.tensor([0.25])])
    loss.backward()
    assert param.grad.tolist() == [1.5] * 3


def test_sparse_rows_merge_and_densify():
    rows = SparseRows(torch.tensor([3, 0, 3]), torch.tensor([[1.0], [2.0], [4.0]]), 5)
    ids, values, height = rows.merged()
    assert (ids.tolist(), values.tolist(), height) == ([0, 3], [[2], [5]], 5)
    assert rows.dense().tolist() == [[2], [0], [0], [5], [0]]


@pytest.mark.parametrize(
    ("grad", "message"),
    [
        (torch.ones(3, 2), r"\[4, 2\].*\[3, 2\]"),
        (SparseRows(torch.tensor([4]), torch.ones(1, 2), 4), "row id 4 is outside"),
        (SparseRows(torch.tensor([-1]), torch.ones(1, 2), 4), "row id -1 is outside"),
        (SparseRows(torch.tensor([5]), torch.ones(1, 2), 6), r"\[4, 2\].*\[6, 2\]"),
        (SparseRows(torch.tensor([1]), torch.ones(1, 3), 4), r"\[4, 2\].*\[4, 3\]"),
        (SparseRows(torch.tensor([1, 2]), torch.ones(1, 2), 4), r"\[1\], but has \[2\]"),
    ],
)
def test_a_bad_gradient_is_named_before_anything_changes(both_paths, grad, message):
    params = [torch.zeros(1), torch.zeros(4, 2)]
    with pytest.raises(EnforceNotMet, match=message):
        sgd(params, [torch.ones(1), grad], [torch.ones(1)] * 2)
    assert not any(param.any() for param in params)
