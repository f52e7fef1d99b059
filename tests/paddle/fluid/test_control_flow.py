import numpy as np
import pytest

import paddle.fluid as fluid
import paddle.fluid.layers as L
from cases import sample
from paddle.fluid.core import EnforceNotMet
from paddle.fluid.layers import control_flow, utils
from refluid.errors import Unsupported
from running import PLACE, planned_types, run, sequences, start, store, stored

pytestmark = pytest.mark.usefixtures("device")


def index(value):
    return L.fill_constant([1], "int64", value)


def source(name, shape, lod_level=0):
    var = fluid.data(name, shape, lod_level=lod_level)
    var.stop_gradient = False
    return var


def weight(name, value):
    attr = fluid.ParamAttr(name, fluid.initializer.Constant(value))
    return L.create_parameter([1], "float32", attr=attr)


def floats(*values):
    return np.array(values, "float32")


def running_sum(x):
    rnn = L.DynamicRNN()
    with rnn.block():
        step = rnn.step_input(x)
        before = rnn.memory(shape=[2])
        total = before + step
        rnn.update_memory(before, total)
        rnn.output(total)
    return rnn()


@pytest.mark.parametrize("seed", range(8))
def test_nested_rnns_sum_each_inner_sequence(seed):
    random = np.random.default_rng(seed)
    outer = random.integers(0, 3, 3)
    # The last seeds leave every inner sequence empty.
    inner = random.integers(0, 3 if seed < 6 else 1, outer.sum())
    rows = sample(int(inner.sum()), 2)
    x, rnn = source("x", [None, 2], lod_level=2), L.DynamicRNN()
    with rnn.block():
        rnn.output(running_sum(rnn.step_input(x)))
    (grad,) = fluid.gradients(rnn(), x)
    fed = fluid.LoDTensor()
    fed.set(rows, PLACE)
    fed.set_recursive_sequence_lengths([outer.tolist(), inner.tolist()])
    sums, grads = fluid.Executor(PLACE).run(None, {"x": fed}, [rnn(), grad], return_numpy=False)
    parts = np.split(rows, inner.cumsum()[:-1])
    np.testing.assert_allclose(sums, np.vstack([part.cumsum(0) for part in parts]), atol=1e-6)
    assert np.array(grads)[:, 0].tolist() == [n for length in inner for n in range(length, 0, -1)]
    assert sums.lod() == grads.lod() == fed.lod()


def test_a_step_input_with_shorter_sequences_is_refused():
    x, y = source("x", [None, 1], 1), source("y", [None, 1], 1)
    rnn = L.DynamicRNN()
    with rnn.block():
        rnn.output(rnn.step_input(x) + rnn.step_input(y))
    with pytest.raises(EnforceNotMet, match="sequence lengths"):
        run(rnn(), x=sequences(sample(3, 1), [2, 1]), y=sequences(sample(3, 1), [1, 2]))


def test_a_loop_counts_without_tensors():
    total = running_sum(source("x", [None, 2], 1))
    assert not {"increment", "less_than", "from_host"} & set(planned_types([total], ["x"]))


def test_a_counter_that_is_fetched_or_computed_with_is_a_tensor_again():
    def body(i, total):
        return L.increment(i), total + L.cast(i, "float32")

    i, total = L.while_loop(lambda i, _: i < index(4), body, [index(0), L.zeros([1], "float32")])
    turns, summed = run([i, total])
    assert (turns.dtype, turns.tolist(), summed.tolist()) == (np.int64, [4], [10.0])


@pytest.mark.parametrize(("stopped", "expected"), [(False, 12.0), (True, 2.0)])
def test_stop_gradient_on_a_loop_variable_cuts_every_turn(stopped, expected):
    x, total = source("x", [1]), L.ones([1], "float32")
    total.stop_gradient = stopped
    L.while_loop(lambda i, _: i < index(2), lambda i, y: [i + 1, y * x], [index(0), total])
    loss = total * x if not stopped else total * x * 0.5
    assert run(fluid.gradients(loss, x), x=floats(2)) == [expected]


def test_a_loop_can_swap_its_variables():
    a, b = index(1), index(2)
    L.while_loop(lambda i, *_: i < index(3), lambda i, a, b: [i + 1, b, a], [index(0), a, b])
    assert run([a, b]) == [2, 1]


def test_static_rnn_takes_any_number_of_steps():
    x, rnn = source("x", [None, 2, 3]), L.StaticRNN()
    with rnn.step():
        rnn.output(rnn.step_input(x) * 2.0)
    for steps in (0, 1, 5):
        np.testing.assert_array_equal(run(rnn(), x=sample(steps, 2, 3)), sample(steps, 2, 3) * 2)


def test_a_reversed_recurrence_runs_from_the_end():
    x, first, rnn = source("x", [3, 1]), L.zeros([1], "float32"), L.StaticRNN()
    with rnn.step():
        before = rnn.memory(first)
        total = before + rnn.step_input(x)
        rnn.update_memory(before, total)
        rnn.output(total)
    rnn().op._set_attr("reverse", True)
    assert run(rnn(), x=floats([1], [2], [4])).tolist() == [[7], [6], [4]]


def test_cond_gives_nests_and_an_untaken_branch_gives_zeros():
    x, y, flag = source("x", [1]), source("y", [1]), fluid.data("flag", [1], "bool")
    out = L.cond(flag, lambda: {"a": x * x, "b": None}, lambda: {"a": y * 5.0, "b": None})
    grads = fluid.gradients(out["a"], [x, y])
    assert out["b"] is None
    assert run(grads, x=floats(3), y=floats(1), flag=np.array([True])) == [6, 0]
    assert run(grads, x=floats(3), y=floats(1), flag=np.array([False])) == [0, 5]


def test_each_branch_can_minimize_its_own_loss():
    w, flag = weight("w", 3.0), fluid.data("flag", [1], "bool")
    square = w * w

    def step(loss, optimizer):
        optimizer.minimize(loss)

    L.cond(
        flag,
        lambda: step(square, fluid.optimizer.SGD(0.25)),
        lambda: step(w * 2.0, fluid.optimizer.Momentum(0.5, 0.5)),
    )
    start()
    for taken, expected in ((True, 1.5), (False, 0.5), (False, -1.0), (True, -0.5)):
        run([], flag=np.array([taken]))
        assert stored("w") == expected


def test_a_later_step_sees_the_weights_that_a_branch_left():
    w, flag = weight("w", 4.0), fluid.data("flag", [1], "bool")

    def halve():
        fluid.optimizer.SGD(0.25).minimize(w * w)

    L.cond(flag, halve)
    L.cond(flag, halve)
    halve()
    start()
    for taken, expected in ((True, 0.5), (False, 2.0)):
        store("w", [4.0])
        run([], flag=np.array([taken]))
        assert stored("w") == expected


def test_gradients_inside_a_branch_can_be_differentiated_outside():
    x, flag = source("x", [1]), fluid.data("flag", [1], "bool")
    slope = L.cond(flag, lambda: fluid.gradients(x * x * x, x)[0], lambda: x)
    fetches = [slope, *fluid.gradients(slope, x)]
    assert run(fetches, x=floats(2), flag=np.array([True])) == [12, 12]
    assert run(fetches, x=floats(2), flag=np.array([False])) == [2, 1]


def test_gradients_inside_a_loop_are_refused():
    def body(i, y):
        return i + 1, fluid.gradients(y * y, y)[0]

    _, y = L.while_loop(lambda i, _: i < index(2), body, [index(0), L.assign(source("x", [1]))])
    with pytest.raises(Unsupported, match="inside a loop"):
        run(y, x=floats(1))


def test_what_only_an_untaken_branch_writes_is_named():
    out, flag = L.create_tensor("float32", "maybe"), fluid.data("flag", [1], "bool")
    with L.Switch() as switch, switch.case(flag):
        L.assign(L.ones([1], "float32"), out)
    with pytest.raises(EnforceNotMet, match="'maybe' has no value"):
        run(out * 2.0, flag=np.array([False]))


@pytest.mark.parametrize("position", [-1, 1, 3])
def test_reading_an_item_that_was_never_written_is_refused(position):
    array = L.array_write(L.ones([1], "float32"), index(2))
    with pytest.raises(EnforceNotMet, match=f"item {position} of an array of length 3"):
        run(L.array_read(array, index(position)))


def test_two_arrays_that_grow_from_one_do_not_mix():
    first = L.array_write(L.zeros([1], "float32"), index(0))
    second = L.assign(first, L.create_array("float32"))
    L.array_write(L.ones([1], "float32"), index(1), first)
    L.array_write(L.ones([1], "float32") * 2.0, index(1), second)
    assert run([first, second]) == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    "opened",
    [
        lambda flag: L.While(flag).block(),
        lambda flag: control_flow.ConditionalBlock([flag]).block(),
        lambda flag: L.IfElse(flag).true_block(),
        lambda flag: L.StaticRNN().step(),
        lambda flag: L.DynamicRNN().block(),
    ],
)
def test_an_exception_in_a_block_leaves_the_program_usable(opened):
    with pytest.raises(KeyError), opened(fluid.data("flag", [1], "bool")):
        raise KeyError
    assert fluid.default_main_program().current_block().idx == 0
    assert run(index(3)) == 3


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda flag: L.While(index(1))),
        (TypeError, lambda flag: L.While(fluid.data("many", [2], "bool"))),
        (TypeError, lambda flag: L.array_read(index(0), index(0))),
        (TypeError, lambda flag: L.cond(flag, 3)),
        (TypeError, lambda flag: L.case([[flag, print]])),
        (ValueError, lambda flag: L.cond(flag, lambda: index(1))),
        (ValueError, lambda flag: L.cond(flag, lambda: [index(1)], lambda: index(1))),
        (ValueError, lambda flag: L.switch_case(index(0), [(1, print), (1, print)])),
        (ValueError, lambda flag: L.while_loop(lambda i: flag, lambda i: [i, i], [index(0)])),
        (ValueError, lambda flag: L.Switch().case(flag)),
        (ValueError, lambda flag: L.DynamicRNN()()),
        (ValueError, lambda flag: L.StaticRNN().step_input(flag)),
    ],
)
def test_misuse_is_refused_when_the_layer_is_called(error, call):
    with pytest.raises(error):
        call(fluid.data("flag", [1], "bool"))
    assert fluid.default_main_program().current_block().idx == 0


def test_nests():
    nest = [1, {"b": 3, "a": (2, "text")}]
    assert utils.flatten(nest) == [1, 2, "text", 3]
    assert utils.map_structure(lambda a, b: a + b, nest, nest) == [
        2,
        {"a": (4, "texttext"), "b": 6},
    ]
    assert utils.convert_to_list(3, 2, "stride") == utils.convert_to_list((3, 3), 2, "stride")
    with pytest.raises(ValueError, match="stride"):
        utils.convert_to_list([1, 2, 3], 2, "stride")
    with pytest.raises(ValueError, match="4 leaves"):
        utils.pack_sequence_as(nest, [1])
    with pytest.raises(TypeError):
        utils.assert_same_structure([1], (1,))


def test_a_switch_has_a_thousand_branches():
    index = fluid.data("index", [1], "int32")
    branches = [lambda n=n: fluid.layers.fill_constant([1], "int64", n) for n in range(1000)]
    chosen = fluid.layers.switch_case(index, branches)
    assert [run(chosen, index=[n]).item() for n in (0, 70, 999, -5)] == [0, 70, 999, 999]


def test_branches_nest_deeper_than_python_can_indent():
    index = fluid.data("index", [1], "int64")

    def counted(limit):
        zero = fluid.layers.zeros([1], "int64")
        return fluid.layers.while_loop(lambda n: n < limit, lambda n: n + 1, [zero])[0]

    def chain(n):
        if n == 130:
            return counted(0)
        return fluid.layers.cond(index == n, lambda: counted(n % 5) + n, lambda: chain(n + 1))

    chosen = chain(0)
    for n in 0, 3, 64, 127, 129:
        assert run(chosen, index=[n]) == n + n % 5
