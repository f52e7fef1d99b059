import math

import numpy as np
import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference
from refluid.backends.cpu import layer_norm as native_norm
from refluid.backends.cuda.attention import fused_attention
from refluid.core.dispatch import reference_mode
from refluid.core.interpreter import interpreting
from refluid.ops.nn.attention import attention, attention_backward
from refluid.ops.nn.norms import layer_norm
from refluid.ops.nn.residual_norm import add_layer_norm, layer_norm_backward


@pytest.fixture(autouse=True)
def _small_norms_are_native(monkeypatch):
    monkeypatch.setattr(native_norm, "_FEWEST_VALUES", 0)


def heads(draw):
    batch = draw.choice((1,), (3,), (1, 1), (2, 3))
    rows, keys = (draw.choice(1, 5, 16, 37, 150) for _ in range(2))
    depth, width = (draw.choice(1, 8, 20, 64) for _ in range(2))
    q, k, v = (draw.tensor(*batch, *s) for s in [(rows, depth), (keys, depth), (keys, width)])
    scores = (*batch, rows, keys)
    shape = [draw.choice(size, size, 1) for size in scores][draw.choice(0, 0, 1, -1) :]
    mask = draw.choice(None, (draw.tensor(*scores) > -1) * 1.2)
    return q, k, v, draw.maybe(*shape), mask, {"scale": depth**-0.5, "keep": draw.choice(1, 0.9)}


def test_attention_follows_numpy(both_paths):
    draw = Draw(0)
    q, k, v, bias = (draw.tensor(2, 3, *s) for s in [(4, 5), (6, 5), (6, 7), (1, 6)])
    weights = np.exp(0.3 * q.numpy() @ k.mT.numpy() + bias.numpy())
    expected = 0.9 * weights / weights.sum(-1, keepdims=True) @ v.numpy()
    actual = attention(q, k, v, bias, None, scale=0.3, keep=0.9)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_attention_matches_its_reference(seed):
    draw = Draw(seed)
    q, k, v, bias, mask, attrs = heads(draw)

    def attend(q, k, v):
        fixed = (None if each is None else each.to(q.dtype) for each in (bias, mask))
        return [attention(q, k, v, *fixed, **attrs)]

    assert_matches_reference(draw, attend, q, k, v)


@pytest.mark.parametrize("seed", range(4))
def test_a_bias_that_learns_gets_its_gradient(seed):
    draw = Draw(seed)
    q, k, v, *_ = heads(draw)
    bias = draw.tensor(q.shape[-2], k.shape[-2])
    assert_matches_reference(draw, lambda *given: [attention(*given, None)], q, k, v, bias)


@pytest.mark.parametrize("seed", range(4))
def test_the_backward_operator_matches_the_tape(both_paths, seed):
    draw = Draw(seed)
    *inputs, bias, mask, attrs = heads(draw)
    leaves = [each.clone().requires_grad_() for each in inputs]
    out = attention.reference(*leaves, bias, mask, **attrs)
    grad = draw.tensor(*out.shape)
    actual = attention_backward(grad, *inputs, bias, mask, **attrs)
    torch.testing.assert_close(actual, torch.autograd.grad(out, leaves, grad), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_what_is_not_finite_reaches_the_same_outputs(which, value):
    draw = Draw(0)
    inputs = [draw.tensor(2, 2, 19, 19) for _ in range(4)]
    inputs[3][0, 0, 3] = -math.inf
    inputs[which][1, 0, 5, 18] = value
    with reference_mode():
        expected = attention(*inputs, None)
    torch.testing.assert_close(attention(*inputs, None), expected, equal_nan=True)


@pytest.mark.parametrize("shape", [None, (6,), (2, 1, 4, 6)])
def test_the_calls_of_the_cuda_kernel_give_the_same_on_a_cpu(shape):
    draw, attrs = Draw(0), {"scale": 0.3, "keep": 0.9}
    q, k, v = (draw.tensor(2, 3, rows, 8) for rows in (4, 6, 6))
    bias = shape and draw.tensor(*shape)
    if shape:
        bias[0] = -math.inf
    expected = attention.reference(q, k, v, bias, None, **attrs)
    actual = fused_attention(q, k, v, bias, None, **attrs)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_attention_takes_an_empty_batch_and_shared_keys():
    q, k = Draw(0).tensor(2, 3, 4, 5), Draw(1).tensor(2, 1, 6, 5)
    assert attention(q[:0], q[:0], q[:0], None, None).shape == (0, 3, 4, 5)
    spread = k.expand(2, 3, 6, 5)
    shared = attention(q, k, k, None, None, broadcasts=True)
    torch.testing.assert_close(attention(q, spread, spread, None, None), shared)


@pytest.mark.parametrize("seed", range(25))
def test_layer_norm_matches_its_reference(seed):
    draw = Draw(seed)
    shape = draw.choice((1, 1, 7), (3, 5, 16), (2, 9, 100), (2, 3, 4500), (700, 5, 5))
    attrs = {"begin_norm_axis": draw.choice(1, 2), "epsilon": draw.choice(1e-5, 0.1)}
    width = math.prod(shape[attrs["begin_norm_axis"] :])
    op, count = draw.choice((layer_norm, 1), (add_layer_norm, 2))
    inputs = [draw.tensor(*shape) + 3 for _ in range(count)]
    affine = draw.maybe(width), draw.maybe(width)
    assert_matches_reference(draw, lambda *given: [op(*given, **attrs)], *inputs, *affine)


@pytest.mark.parametrize("residual_shape", [(3, 4, 20), (1, 4, 20)])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_backward_of_layer_norm_matches_the_tape(both_paths, residual_shape, scaled):
    draw, attrs = Draw(0), {"begin_norm_axis": 2, "epsilon": 0.1}
    x, grad, residual = draw.tensor(3, 4, 20), draw.tensor(3, 4, 20), draw.tensor(*residual_shape)
    scale = draw.tensor(20) if scaled else torch.ones(20)
    leaves = [each.clone().requires_grad_() for each in (x, residual, scale, torch.zeros(20))]
    with reference_mode():
        expected = torch.autograd.grad(add_layer_norm(*leaves, **attrs), leaves, grad)
    actual = layer_norm_backward(grad, x, residual, scale if scaled else None, **attrs)
    torch.testing.assert_close(actual, expected)


def test_layer_norm_keeps_its_digits_and_nan_in_its_row():
    x = Draw(0).tensor(4, 50)
    x[0] += 1000
    x[1], x[2, 49] = 0.1, math.nan
    wide = x.double().numpy()
    centered = wide - wide.mean(1, keepdims=True)
    expected = centered / np.sqrt(wide.var(1, keepdims=True) + 1e-12)
    np.testing.assert_allclose(layer_norm(x, None, None, epsilon=1e-12), expected, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda *given: attention(*given, None, None),
        lambda x, y, z: add_layer_norm(x, y * z, None, None),
    ],
)
def test_second_derivatives_are_the_references(function):
    def second():
        inputs = [Draw(seed).tensor(2, 4, 5).requires_grad_() for seed in range(3)]
        firsts = torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in firsts), inputs)

    with reference_mode():
        expected = second()
    torch.testing.assert_close(second(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("op", "shapes", "rest"),
    [
        (attention, [(2, 3, 4, 5)] * 3, [None, None]),
        (layer_norm, [(3, 20), (20,), (20,)], []),
        (add_layer_norm, [(3, 20), (3, 20), (20,)], [None]),
    ],
)
def test_each_vjp_rule_matches_the_tape(op, shapes, rest):
    draw = Draw(0)
    inputs, grad = [draw.tensor(*shape) for shape in shapes], draw.tensor(*shapes[0])
    with interpreting(lambda bound, values, attrs, *_: bound(*values, **attrs)):
        actual = op.vjp_rule(grad, *inputs, *rest, **op.defaults)
    leaves = [each.requires_grad_() for each in inputs]
    with reference_mode():
        expected = torch.autograd.grad(op(*leaves, *rest), leaves, grad)
    torch.testing.assert_close(actual, (*expected, *rest))
