import numpy as np
import pytest

import paddle.fluid as fluid
import paddle.fluid.layers as L
from paddle.fluid.core import EnforceNotMet
from refluid.errors import Unsupported
from refluid.formats.program import encode_program
from running import run, sequences

ROWS = np.array([[0.5], [2.0], [3.0]], "float32")


@pytest.fixture
def x():
    var = fluid.data("x", [None, 1], lod_level=1)
    var.stop_gradient = False
    return var


def output(name="y"):
    return fluid.default_main_program().current_block().create_var(name=name, shape=[-1, 1])


def test_print_shows_a_tensor_though_nothing_uses_it(x, capsys):
    L.Print(x, message="look", summarize=2, first_n=2)
    for _ in range(3):
        run([], x=sequences(ROWS, [1, 2]))
    shown = "\tlook\tThe place is:CPUPlace\nTensor[x]\n\tshape: [3,1,]\n\tdtype: f\n"
    assert capsys.readouterr().out.count(f"{shown}\tLoD: [[ 0,1,3, ]]\n\tdata: 0.5,2,\n") == 2


@pytest.mark.parametrize(
    ("phase", "expected"),
    [("forward", ["0.5,2,3,"]), ("backward", ["4,4,4,"]), ("both", ["0.5,2,3,", "4,4,4,"])],
)
def test_print_phases(x, capsys, phase, expected):
    run(fluid.gradients(L.Print(x, print_phase=phase) * 4.0, x), x=sequences(ROWS, [3]))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if "data:" in line] == expected


def test_py_func_uses_the_given_gradient(x):
    def backward(y, grad):
        assert y.lod() == []
        return np.array(grad) * np.array(y)

    y = L.py_func(lambda x: np.exp(x) * len(x.lod()), x, output(), backward, x)
    values, grads = run([y, *fluid.gradients(y * 2.0, x)], x=sequences(ROWS, [1, 2]))
    np.testing.assert_allclose(values, np.exp(ROWS))
    np.testing.assert_allclose(grads, 2 * np.exp(ROWS))


def test_py_func_without_a_backward_func_passes_no_gradient(x):
    assert fluid.gradients(L.py_func(np.array, x, output()), x) == [None]


def test_py_func_is_called_for_its_effect_and_survives_a_clone(x):
    seen = []
    L.py_func(lambda tensor: seen.append(np.array(tensor)), x, None)
    run([], fluid.default_main_program().clone(), x=sequences(ROWS, [3]))
    np.testing.assert_array_equal(seen, [ROWS])


def test_the_users_exception_reaches_them_and_a_wrong_count_is_named(x):
    results = {}
    y = L.py_func(lambda x: results["y"], x, output())
    with pytest.raises(KeyError):
        run(y, x=sequences(ROWS, [3]))
    results["y"] = ROWS, ROWS
    with pytest.raises(EnforceNotMet, match="2 tensors for 1 outputs"):
        run(y, x=sequences(ROWS, [3]))


def test_a_saved_program_cannot_call_python(x):
    y = L.py_func(lambda x: pytest.fail("it was called"), x, output())
    y.op._set_attr("forward_callable_id", 0)
    loaded = fluid.Program.parse_from_string(encode_program(fluid.default_main_program().ir))
    with pytest.raises(Unsupported, match="not saved"):
        run("y", loaded, x=sequences(ROWS, [3]))
