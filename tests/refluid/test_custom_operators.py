import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import refluid
from paddle.fluid.layer_helper import LayerHelper
from refluid.core.primitive import REGISTRY
from refluid.errors import EnforceNotMet

X = np.array([[1, -2], [3, 4], [0, 5]], "float32")


@pytest.fixture(autouse=True)
def own_registry():
    before = set(REGISTRY)
    yield
    for name in set(REGISTRY) - before:
        del REGISTRY[name]


def run(fetch_list, x=X, **options):
    return fluid.Executor(fluid.CPUPlace()).run(feed={"x": x}, fetch_list=fetch_list, **options)


def data(**options):
    x = fluid.data("x", [None, 2], **options)
    x.stop_gradient = False
    return x


def test_append_op_finds_it_and_uses_the_given_gradient(tmp_path):
    refluid.register_operator(
        "scaled",
        lambda x, *, by=(1.0,): x.numpy() * np.float32(by),
        "X -> Y",
        gradient=lambda grad, y, x, *, by: grad * 7,
    )
    x, helper = data(), LayerHelper("scaled")
    y = helper.create_variable_for_type_inference("float32")
    helper.append_op(type="scaled", inputs={"X": x}, outputs={"Y": y}, attrs={"by": [2, 3]})
    assert y.shape == (-1, 2)
    executor = fluid.Executor(fluid.CPUPlace())
    fluid.io.save_inference_model(tmp_path, ["x"], [y], executor)
    value, grad = run([y, *fluid.gradients(y, x)])
    np.testing.assert_array_equal(value, X * [2, 3])
    np.testing.assert_array_equal(grad, np.full((3, 2), 7))
    program, _, fetches = fluid.io.load_inference_model(tmp_path, executor)
    np.testing.assert_array_equal(run(fetches, program=program)[0], X * [2, 3])


@pytest.mark.parametrize("by_hand", [False, True])
def test_several_outputs_and_an_optional_input_in_both_modes(by_hand):
    def forward(x, weight=None, *, axis: int):
        return (x * x).sum(axis), x.argmax(axis)

    layer = refluid.register_operator(
        f"norms_{int(by_hand)}",
        forward,
        "X, W -> Norm, Index",
        infer=lambda x, w, *, axis: [(x.shape[:1], x.dtype), (x.shape[:1], "int64")],
        gradient=(lambda g, out, x, w, axis: (2 * x * g[0][:, None], None)) if by_hand else None,
    )
    x = data()
    norm, index = layer(x, axis=1)
    static = run([norm, index, *fluid.gradients(norm, x)])
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(X)
        x.stop_gradient = False
        norm, index = layer(x, axis=1)
        norm.backward()
        eager = norm.numpy(), index.numpy(), x.gradient()
    for found in (static, eager):
        assert [each.tolist() for each in found] == [[5, 25, 25], [0, 1, 1], (2 * X).tolist()]


def test_it_keeps_the_lod_and_is_called_at_every_run():
    noisy = refluid.register_operator("noisy", lambda x: x + torch.rand_like(x))
    fetches = [noisy(data(lod_level=1)), noisy(fluid.layers.zeros([4], "float32"))]
    fed = fluid.create_lod_tensor(X, [[2, 1]], fluid.CPUPlace())
    first, second = (run(fetches, fed, return_numpy=False) for _ in range(2))
    assert first[0].lod() == [[0, 2, 3]]
    assert not np.array_equal(first[1], second[1])


def test_a_result_that_is_not_as_declared_is_refused():
    layer = refluid.register_operator("first_row", lambda x: x[:1])
    with pytest.raises(EnforceNotMet, match=r"Out is float32\[1, 2\].*infer"):
        run([layer(data())])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("relu", lambda x: x), "already an operator"),
        (("mine", lambda x, y: x), "2 inputs"),
        (("mine", lambda x, *, size: x), "attribute size needs"),
        (("mine", lambda *xs: xs), "name each input"),
    ],
)
def test_a_bad_registration_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        refluid.register_operator(*arguments)


def test_a_compiled_library_is_refused_with_the_way_on():
    with pytest.raises(NotImplementedError, match="register_operator"):
        fluid.load_op_library("relu2.so")
