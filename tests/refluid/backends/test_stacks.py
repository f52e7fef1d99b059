from itertools import pairwise

import pytest
import torch

from kernel_oracle import Draw, assert_matches_reference
from refluid.errors import EnforceNotMet
from refluid.ops.math.linear import fc_stack
from refluid.ops.math.named_activations import ACTIVATIONS


def drawn_stack(draw, widths):
    weights = [draw.tensor(a, b, scale=a**-0.5) for a, b in pairwise(widths)]
    return weights, [draw.maybe(width) for width in widths[1:]]


@pytest.mark.parametrize("widths", [(130, 70, 33, 10), (300, 90, 1), (1, 150, 1, 90, 200)])
@pytest.mark.parametrize("seed", range(3))
def test_a_stack_matches_its_reference(widths, seed):
    draw, count = Draw(seed), len(widths) - 1
    weights, biases = drawn_stack(draw, widths)
    activations = [draw.choice(*ACTIVATIONS) for _ in weights]

    def stack(x, *tensors):
        return [
            fc_stack(
                x, tensors[:count], tensors[count:], activations=activations, in_num_col_dims=1
            )
        ]

    assert_matches_reference(draw, stack, draw.tensor(301, widths[0]), *weights, *biases)


def test_frozen_tensors_do_not_stop_the_gradient_of_others():
    draw = Draw(0)
    x, (first, second) = draw.tensor(200, 130), drawn_stack(draw, (130, 90, 20))[0]
    bias = draw.tensor(90).requires_grad_()
    out = fc_stack(
        x, [first, second], [bias, None], activations=["tanh", "identity"], in_num_col_dims=1
    )
    expected = torch.autograd.grad(((x @ first + bias).tanh() @ second).sum(), bias)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), bias), expected, rtol=1e-4, atol=1e-3)


def test_layers_that_do_not_fit_are_refused():
    weights = [torch.ones(200, 200, requires_grad=True), torch.ones(199, 5)]
    with pytest.raises(EnforceNotMet, match=r"cannot multiply shapes \[99, 200\] and \[199, 5\]"):
        fc_stack(
            torch.ones(99, 200),
            weights,
            [None, None],
            activations=["relu", "relu"],
            in_num_col_dims=1,
        )
