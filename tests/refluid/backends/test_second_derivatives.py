"""A gradient penalty through each dense kernel, against the reference in float64."""

import pytest
import torch

from refluid.core.dispatch import reference_mode
from refluid.ops.math.linear import linear
from refluid.ops.nn.softmax import softmax_loss
from refluid.ops.vision.epilogue import Epilogue
from refluid.ops.vision.fused import ConvParams, batch_norm_train, convolve


def _twice(x, weight, bias):
    return linear(linear(x, weight, bias, activation="tanh"), weight, None, activation="sigmoid")


def _norm(x, scale, bias):
    x = x.contiguous(memory_format=torch.channels_last)
    attrs = {"momentum": 0.9, "epsilon": 1e-5, "epilogue": Epilogue(0.5)}
    return batch_norm_train(x, x, scale, bias, scale.detach(), bias.detach(), **attrs)[0]


def _convolve(x, filters, bias):
    return convolve(x, filters, bias, None, params=ConvParams([1, 1], [1, 1], [1, 1], 1))


DENSE = [(160, 128), (128, 128), (128,)]
CASES = {
    "_Linear": (lambda *inputs: linear(*inputs, activation="tanh"), DENSE),
    "_Linear twice": (_twice, DENSE),
    "_SoftmaxLoss": (
        lambda x: softmax_loss(x, torch.arange(160) % 7, ignore_index=3),
        DENSE[:1],
    ),
    "_BatchNorm": (_norm, [(4, 8, 32, 32), (8,), (8,)]),
    "Convolution": (_convolve, [(2, 32, 32, 32), (32, 32, 3, 3), (32,)]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_penalty(name):
    function, shapes = CASES[name]
    generator = torch.Generator().manual_seed(0)
    values = [0.1 * torch.randn(shape, generator=generator) for shape in shapes]

    def penalty(dtype):
        inputs = [value.to(dtype).requires_grad_() for value in values]
        out = function(*inputs)
        (first,) = torch.autograd.grad(out.square().sum(), inputs[0], create_graph=True)
        return out.grad_fn.name(), torch.autograd.grad(first.square().sum(), inputs)

    node, got = penalty(torch.float32)
    with reference_mode():
        _, wanted = penalty(torch.float64)
    assert node == f"{name.split()[0]}Backward"
    for narrow, wide in zip(got, wanted, strict=True):
        torch.testing.assert_close(narrow.double(), wide, rtol=0, atol=1e-3 * wide.abs().max())
