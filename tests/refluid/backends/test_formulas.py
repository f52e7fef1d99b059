"""Each operator's formula, as a generated kernel and as torch calls, against its reference."""

import pytest
import torch

from formula_cases import (
    CALLS,
    assert_follows_the_reference,
    edge_inputs,
    formula_for,
    generated,
    lstm_cell,
)
from kernel_oracle import Draw, assert_matches_reference
from refluid.backends.cpu.jit import loading
from refluid.core.dispatch import reference_mode
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Output, read
from refluid.ir import VarType
from refluid.ops import REGISTRY
from refluid.ops.math.pointwise import pointwise


def test_every_formula_is_tested():
    declared = {name for name, op in REGISTRY.items() if op.formula_rule}
    assert declared == {name for name, _ in CALLS} | {"cast"}


@pytest.mark.parametrize(("name", "attrs"), CALLS, ids=str)
def test_values_and_derivatives_are_the_references(name, attrs, both_paths):
    assert_follows_the_reference(name, attrs, lambda formula, *x: pointwise(x, [], formula=formula))


@pytest.mark.parametrize("seed", range(16))
def test_parts_broadcasts_and_any_layout(seed):
    draw = Draw(seed)
    shape, axis = (
        [draw.choice(0, 1, 2, 13), draw.choice(1, 3), draw.choice(1, 16, 37)],
        -1 - seed % 2,
    )
    whole = list(shape)
    whole[axis] *= 4
    other = [draw.choice(1, size) for size in shape]
    tensors = draw.tensor(*whole), draw.tensor(*other), draw.tensor(shape[1]), draw.tensor(1)
    assert_matches_reference(draw, lstm_cell(axis), *tensors)
    assert "Pointwise" in lstm_cell(axis)(*[x.requires_grad_() for x in tensors])[0].grad_fn.name()


def test_outputs_of_different_shapes_take_the_reference():
    draw, gate = Draw(0), fn.sigmoid(read(0))
    function = generated([Output((gate,)), Output((gate * read(1),))])
    assert_matches_reference(draw, function, draw.tensor(1, 5), draw.tensor(3, 5))


def test_an_image_keeps_its_channels_last():
    x = Draw(0).tensor(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    gates = Draw(1).tensor(2, 5, 1, 1)
    (out,) = generated([Output((read(1) * read(0),))])(x, gates)
    assert out.stride() == x.stride()
    assert torch.equal(out, x * gates)


def test_only_outputs_that_are_used_and_depend_on_the_tape_have_gradients():
    x, y = torch.tensor([0.0, 4.0], requires_grad=True), torch.ones(2)
    exprs = fn.sqrt(read(0)), read(0) * read(1), fn.exp(read(1))
    _root, product, constant = generated([Output((each,)) for each in exprs])(x, y)
    assert not constant.requires_grad
    assert torch.autograd.grad(product.sum(), x)[0].tolist() == [1, 1]


def test_second_derivatives():
    draw = Draw(0)
    inputs = [draw.tensor(*each).requires_grad_() for each in [(2, 3, 20), (5,), (3,), (1,)]]

    def derivatives():
        loss = sum(out.square().sum() for out in lstm_cell(-1)(*inputs))
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return torch.autograd.grad(sum(each.sin().sum() for each in first), inputs)

    with reference_mode():
        expected = derivatives()
    torch.testing.assert_close(derivatives(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64])
def test_casts(dtype):
    x = (torch.arange(-30, 30) * 99_999_989).to(dtype).view(20, 3)
    formula = formula_for("cast", {"out_dtype": VarType.FP32}, [x])[0]
    for given in x, x[:, 1]:
        assert torch.equal(pointwise([given], [], formula=formula)[0], given.float())


def test_other_constants_and_sizes_need_no_other_routine():
    generated([Output((read(0) * 0.3 - 7,))])(torch.ones(40))
    before = len(loading._loaded)
    (out,) = generated([Output((read(0) * 0.5 - 2,))])(torch.ones(9, 11))
    assert (len(loading._loaded), out.unique().tolist()) == (before, [-1.5])


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sigmoid", "erf", "softplus"])
def test_elementary_functions_keep_their_digits_at_every_size(name):
    sizes = torch.cat([torch.logspace(-44, 38, 5000), torch.linspace(0, 110, 5000)])
    x = torch.cat([sizes, -sizes])
    (out,) = generated([Output((getattr(fn, name)(read(0)),))])(x)
    expected = fn.FUNCTIONS[name].reference(x.double()).float()
    torch.testing.assert_close(out, expected, rtol=6e-7, atol=1e-38, equal_nan=True)


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_the_gradient_through_an_activation_is_torchs(activation):
    inputs, attrs = [x.detach() for x in edge_inputs("activation_grad")], {"activation": activation}
    formula, positions = formula_for("activation_grad", attrs, inputs)
    (found,) = pointwise.reference([inputs[each] for each in positions], [], formula=formula)
    torch.testing.assert_close(found, REGISTRY["activation_grad"](*inputs, **attrs), equal_nan=True)
