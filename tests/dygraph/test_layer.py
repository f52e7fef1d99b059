"""`Layer` and its containers."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import dygraph
from paddle.fluid.dygraph import to_variable
from running import run, start

ONE = np.ones(1, "float32")


class TimesTwo(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([1], default_initializer=fluid.initializer.Constant(2))

    def forward(self, x):
        return x * self.weight


class Tied(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = dygraph.Sequential(TimesTwo(), TimesTwo())
        self.own = self.blocks[-1].weight = self.blocks[0].weight


def test_parameters_are_found_by_their_paths(eager):
    model = Tied()
    assert list(model.state_dict()) == ["own", "blocks.0.weight", "blocks.1.weight"]
    assert [(path, each.name) for path, each in model.named_parameters()] == [
        ("own", "times_two_0.w_0")
    ]
    assert len(model.parameters()) == 1
    assert [path for path, _ in model.named_sublayers()] == ["blocks", "blocks.0", "blocks.1"]


def test_a_state_that_does_not_fit_changes_nothing(eager):
    model = dygraph.LayerList([TimesTwo(), TimesTwo()])
    for state, error in (
        ({"0.weight": ONE}, RuntimeError),
        ({"0.weight": ONE, "1.weight": np.ones(2, "f")}, AssertionError),
    ):
        with pytest.raises(error, match=r"1\.weight"):
            model.set_dict(state)
    assert model[0].weight.numpy() == 2
    model.set_dict({"0.weight": ONE, "1.weight": ONE * 3, "extra": None})
    assert [layer.weight.numpy() for layer in model] == [1, 3]


def test_any_layers_eval_switches_off_the_tape(eager):
    student, teacher = TimesTwo(), TimesTwo()
    teacher.eval()
    assert (student.training, student(to_variable(ONE)).stop_gradient) == (True, True)
    student.train()
    assert (teacher.training, teacher(to_variable(ONE)).stop_gradient) == (False, False)


def test_hooks_replace_inputs_and_outputs_until_removed(eager):
    layer = TimesTwo()
    before = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_post_hook(lambda _, inputs, out: out * 10)
    assert layer(to_variable(ONE)).numpy() == 40
    before.remove()
    assert layer(to_variable(ONE)).numpy() == 20


def test_a_parameters_name_is_used_once(eager):
    dygraph.Layer().create_parameter([1], "w")
    with pytest.raises(ValueError, match="'w' is taken"):
        dygraph.Layer().create_parameter([1], "w")


def test_outside_a_guard_a_layer_builds_a_program():
    out = dygraph.Sequential(TimesTwo(), TimesTwo())(fluid.data("x", [1]))
    start()
    assert run(out, x=ONE) == 4


def test_variables_outlive_their_guard():
    with dygraph.guard():
        x = to_variable(ONE)
    assert (-(x + x * 2)[0]).numpy() == -3
    with pytest.raises(AssertionError, match="only in dygraph mode"):
        to_variable(ONE)
