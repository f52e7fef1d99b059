"""Variables of dygraph mode: their values, operators and gradients."""

import copy
import gc
import operator
import random
import threading

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import dygraph, layers
from paddle.fluid.dygraph import to_variable
from refluid.eager import tensor
from refluid.errors import EnforceNotMet

pytestmark = pytest.mark.usefixtures("eager")


def source(*values):
    var = to_variable(np.float32(values))
    var.stop_gradient = False
    return var


def parameter(*values):
    first = fluid.initializer.NumpyArrayInitializer(np.float32(values))
    return layers.create_parameter([len(values)], "float32", default_initializer=first)


def test_a_variable_shares_its_array_but_its_results_do_not():
    array = np.zeros((2, 2), "float32")
    shared, own = to_variable(array), to_variable(array, zero_copy=False)
    results = [
        own,
        shared.detach(),
        shared[0],
        layers.reshape(shared, [4]),
        shared * 1,
        shared.astype("float32"),
    ]
    array += 1
    assert shared.numpy().sum() == 4
    assert [each.numpy().sum() for each in results] == [0] * 6


def test_a_variable_is_a_fluid_variable_with_a_list_for_a_shape():
    var = to_variable(np.zeros((2, 3)))
    assert isinstance(var, fluid.Variable) and isinstance(var, fluid.core.VarBase)
    assert (var.shape, var.dtype, len(var)) == ([2, 3], fluid.core.VarDesc.VarType.FP64, 2)
    assert layers.mean(var).shape == var[0][0].shape == [1]
    assert [bool(source(n)) for n in (-1, 0, 2)] == [False, False, True]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "ge", "eq", "ne"])
def test_operators_broadcast_and_take_numpy_scalars(name):
    apply, x, y = getattr(operator, name), sample(2, 1, low=0.5), sample(3, low=0.5)
    for left, right in (x, y), (y, x), (x, 0.5), (2, y), (x, np.float32(0.5)), (np.float32(2), y):
        given = [
            to_variable(each) if isinstance(each, np.ndarray) else each for each in (left, right)
        ]
        np.testing.assert_allclose(apply(*given).numpy(), apply(left, right), rtol=1e-6)


def test_integers_truncate_and_stay_integers():
    x = to_variable(np.int64([-7, 7]))
    assert [each.numpy().tolist() for each in (x // 2, x / 2, x % 2, x * 2.0)] == [
        [-3, 3],
        [-3, 3],
        [-1, 1],
        [-14, 14],
    ]
    for half in 0.5, np.float32(0.5):
        with pytest.raises(ValueError, match="holds integers"):
            x * half


def test_subscripts_follow_numpy():
    draw, array = random.Random(0), sample(4, 5, 3)
    for _ in range(200):
        item = tuple(
            draw.randrange(-size, size)
            if draw.random() < 0.4
            else slice(*draw.choices([None, *range(-6, 7)], k=2), draw.choice([None, 2, -1, -3]))
            for size in array.shape[: draw.randint(1, 3)]
        )
        np.testing.assert_array_equal(
            to_variable(array)[item].numpy(), np.atleast_1d(array[item]), strict=True
        )
    with pytest.raises(IndexError):
        to_variable(array)[4]


def test_each_slice_of_a_loop_passes_its_gradient():
    x = source([1, 2], [3, 4], [5, 6])
    doubled = x * 2
    rows = [doubled[index] for index in (0, 1, -1, 1)]
    rows[3].stop_gradient = True
    layers.sums([row * weight for row, weight in zip(rows, (1, 10, 100, 1000))]).backward()
    assert x.gradient()[:, 0].tolist() == [2, 20, 200]


def test_backward_replaces_gradients_and_gives_them_to_intermediates():
    x, y = source(3), source(1)
    square = x * x
    (square * 2 + y).backward()
    assert [each.gradient().item() for each in (x, y, square)] == [12, 1, 2]
    loss = x * 5
    loss.backward()
    x.clear_gradient()
    loss.backward()
    assert [each.gradient().item() for each in (x, y)] == [0, 1]


@pytest.mark.parametrize("same", [lambda x: x * 2, layers.assign])
def test_stop_gradient_cuts_a_path_that_was_already_used(same):
    x = source(3)
    middle = same(x)
    loss = middle * middle + x
    middle.stop_gradient = True
    loss.backward()
    assert (x.gradient().item(), middle.gradient()) == (1, None)


def test_a_freed_graph_is_refused_and_later_passes_work():
    x = source(3)
    square = x * x
    (square * 2).backward()
    with pytest.raises(EnforceNotMet, match=r"retain_graph=True(.|\n)*test_variables\.py"):
        (square * 3).backward()
    square = x * x
    (square * 2).backward(retain_graph=True)
    (square * 3).backward()
    assert x.gradient().item() == 18


def test_a_weight_set_after_the_forward_pass_is_read_at_its_new_value():
    x, w = source(1), parameter(2)
    loss = x * w
    layers.assign(w * 3, w)
    loss.backward()
    assert (x.gradient().item(), w.gradient().item()) == (6, 1)


def test_grad_gives_second_derivatives_and_stores_nothing():
    x, y = source(2), source(5)
    square = x * x
    (first,) = dygraph.grad(square * x + square, x, create_graph=True)
    assert (first.numpy().item(), x.gradient()) == (16, None)
    assert dygraph.grad(first, x)[0].numpy().item() == 14
    square = x * x
    assert dygraph.grad(square * x, [x], [source(10)], no_grad_vars=square)[0].numpy().item() == 40
    assert dygraph.grad(x * x, [x, y], allow_unused=True)[1] is None
    with pytest.raises(EnforceNotMet, match="no gradient reaches input 1"):
        dygraph.grad(x * x, [x, y])


def test_no_grad_holds_for_its_own_thread_and_ends_with_an_error():
    x, seen = source(1), []
    other = threading.Thread(target=lambda: seen.append((x * 2).stop_gradient))
    with pytest.raises(ZeroDivisionError), dygraph.no_grad():
        seen.append((x * 2).stop_gradient)
        other.start()
        other.join()
        raise ZeroDivisionError
    seen += [(x * 2).stop_gradient, dygraph.no_grad(lambda: x * 2)().stop_gradient]
    assert seen == [True, False, False, True]


def test_guards_nest_and_count_names_afresh():
    assert parameter(1).name == "create_parameter_0.w_0"
    with pytest.raises(KeyError), dygraph.guard():
        assert parameter(1).name == "create_parameter_0.w_0"
        dygraph.Layer().eval()
        raise KeyError
    assert (parameter(1) * 2).stop_gradient is False


def test_a_mistake_names_the_operator_and_the_line():
    with pytest.raises(
        EnforceNotMet, match=r"mul: .*\n  X = float32\[2, 3\](.|\n)*test_variables\.py"
    ) as caught:
        layers.mul(to_variable(sample(2, 3)), to_variable(sample(4, 5)))
    assert len(str(caught.value).splitlines()) == 4
    with pytest.raises(TypeError, match="convert it with to_variable"):
        layers.relu(sample(2))


def test_a_loop_without_backward_keeps_nothing():
    w = parameter(1)
    before = len(tensor._noted)
    for _ in range(2000):
        w * 2
        w.stop_gradient = True
        w.stop_gradient = False
    gc.collect()
    assert len(tensor._noted) <= before


def test_a_copy_of_a_parameter_has_its_own_numbers():
    w = parameter(1, 2)
    twin = copy.deepcopy(w)
    w.set_value(np.float32([3, 4]))
    (twin * twin).backward()
    assert (twin.gradient().tolist(), twin.trainable, w.gradient()) == ([2, 4], True, None)


def test_append_op_writes_the_variables_that_it_is_given():
    helper, x = fluid.layer_helper.LayerHelper("own"), source(1, -2)
    out = helper.create_variable_for_type_inference(x.dtype)
    helper.append_op(type="scale", inputs={"X": [x]}, outputs={"Out": [out]}, attrs={"scale": 3.0})
    out.backward()
    assert (out.numpy().tolist(), x.gradient().tolist()) == ([3, -6], [3, 3])
