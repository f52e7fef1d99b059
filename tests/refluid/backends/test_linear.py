import math

import numpy as np
import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference
from refluid.errors import EnforceNotMet
from refluid.ops.math.linear import linear
from refluid.ops.state.storage import prepack

FORMULAS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("activation", FORMULAS)
@pytest.mark.parametrize("prepare", [torch.clone, prepack])
def test_linear_follows_numpy(both_paths, activation, prepare):
    draw = Draw(0)
    x, weight, bias = draw.tensor(9, 21), draw.tensor(21, 70), draw.tensor(1, 70)
    expected = FORMULAS[activation](x.numpy() @ weight.numpy() + bias.numpy())
    actual = linear(x, prepare(weight), bias, activation=activation)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_linear_matches_its_reference(seed):
    draw = Draw(seed)
    rows, depth, width = (draw.choice(1, 2, 5, 16, 33, 57, 64, 100, 257, 700) for _ in range(3))
    activation = draw.choice("identity", "tanh", "sigmoid", *["relu"] * (rows * width < 4000))
    prepare = draw.choice(prepack, lambda weight: weight)
    assert_matches_reference(
        draw,
        lambda x, weight, bias: [linear(x, prepare(weight), bias, activation=activation)],
        draw.tensor(rows, depth),
        draw.tensor(depth, width, scale=depth**-0.5),
        draw.maybe(width),
    )


@pytest.mark.parametrize("activation", FORMULAS)
def test_activations_keep_their_digits_and_pass_nan_on(activation):
    sizes = np.geomspace(1e-20, 80, 4000, dtype="float32")
    x = np.concatenate([sizes, -sizes, [0, math.nan, math.inf, -math.inf]], dtype="float32")
    actual = linear(torch.from_numpy(x)[:, None], torch.ones(1, 2), None, activation=activation)
    expected = FORMULAS[activation](x.astype("float64"))
    np.testing.assert_allclose(actual[:, 0], expected, rtol=5e-6, atol=1e-37)


GELUS = {
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


@pytest.mark.parametrize("activation", GELUS)
def test_gelu_follows_its_formula(activation):
    x = np.concatenate([np.linspace(-15, 15, 9001), [1e-9, 1e30, -1e30, math.nan, math.inf]])
    x = x.astype("float32")
    actual = linear(torch.from_numpy(x)[:, None], torch.ones(1, 2), None, activation=activation)
    expected = GELUS[activation](x.astype("float64"))
    np.testing.assert_allclose(actual[:, 0], expected, rtol=3e-7, atol=1e-7)


@pytest.mark.parametrize("activation", GELUS)
def test_gelu_has_its_gradient(activation):
    draw = Draw(0)
    tensors = draw.tensor(9, 21), draw.tensor(21, 70), draw.tensor(70)
    assert_matches_reference(draw, lambda *given: [linear(*given, activation=activation)], *tensors)


def test_a_broadcast_gradient_is_read_through_its_zero_strides():
    x, weight = (Draw(0).tensor(20, 20).requires_grad_() for _ in range(2))
    linear(x, weight, None).sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(1).expand(20, 20))
    torch.testing.assert_close(weight.grad, x.sum(0)[:, None].expand(20, 20))


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_an_empty_matmul_is_its_bias(shape):
    rows, depth, width = shape
    out = linear(torch.ones(rows, depth), torch.ones(depth, width), torch.ones(width))
    assert torch.equal(out, torch.ones(rows, width))


@pytest.mark.parametrize(
    ("x", "bias", "activation", "message"),
    [
        ((2, 5), 4, "relu", r"shapes \[2, 5\] and \[3, 4\]"),
        ((2, 1, 3), 4, "relu", r"matrix.*\[2, 1, 3\]"),
        ((2, 3), 3, "relu", r"bias must hold 4 values.*\[3\]"),
        ((2, 3), 4, "elu", "'elu'"),
    ],
)
def test_a_bad_argument_is_named(x, bias, activation, message):
    with pytest.raises(EnforceNotMet, match=message):
        linear(torch.ones(x), torch.ones(3, 4), torch.ones(bias), activation=activation)
