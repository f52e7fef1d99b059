"""A translated function must give what Python gives when it runs the same source."""

import random
import traceback

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle._src.fluid.dygraph.jit.translator import MOST_PROGRAMS
from paddle.fluid import dygraph, layers
from paddle.fluid.dygraph import ProgramTranslator, declarative, to_variable
from paddle.fluid.dygraph.static_runner import StaticModelRunner
from refluid.errors import Unsupported
from refluid.runtime.inference_model import InferenceModel

total = layers.reduce_sum
INPUTS = [np.float32(x) for x in ([[3, 20], [1, 2]], [[0.5, -2], [-1, 0.2]], [[-9, 1], [2, 0.5]])]


@pytest.fixture(autouse=True)
def fresh_translator():
    ProgramTranslator.reset()


def branches(x):
    if x[0][0] > 1:
        y = x * 2
    elif x.numpy()[0][0] > 0:
        y = x * x
    else:
        y = -x
    return y


def logic(x):
    a, b = x[0, 0], x[1, 0]
    return x * 3 if (a > 0 and not b > 0) or b > 1.5 else x + 1


def early_returns(x):
    if total(x) > 10:
        return x * x, {"k": x + 1}
    y = x * 5
    if total(y) < -20:
        if x[0, 1] > 0:
            return y, {"k": x}
        return -y, {"k": x}
    return y * x, {"k": y}


def halving(x):
    steps = 0
    while layers.reduce_max(x) > 1:
        x = x * 0.5
        steps += 1
    return x * (steps / 2) + steps * x


def jumps(x):
    result = 0
    for i in range(6):
        if i == 1:
            continue
        if total(x) + i > 27:
            break
        if total(x) + i < 0:
            continue
        result = result + x * i
    else:
        x = x + 100
    return x + result


def long_range(x):
    for i in range(1000):  # noqa: B007
        x = x + 1
        if total(x) > 30:
            break
    return x * i


def return_from_loop(x):
    while True:
        if total(x * x) > 500:
            return x
        x = x * 2


def counted(x):
    return int(layers.abs(x[0, 0])) + 1


def growing_list(x):
    found = []
    for i in range(counted(x)):
        found.append(x * i + x[i % 2])
    return layers.concat(found, 1), layers.stack(found), found[-1] * len(found)


def filtering(x):
    kept = []
    for row in x:
        if total(row) < 0:
            kept.append(row * 2)
    for i in range(counted(x)):
        if i % 2 == 0:
            kept.append(x[0] * i)
    return layers.stack(kept, 1)


def growing_tensor(x):
    y = x
    for _ in range(counted(x)):
        y = layers.concat([y, x * y.shape[0]])
    for row in y:
        x = x + row
    return x


def swapping(x):
    state = {"a": x, "b": x * x}
    for i in range(counted(x), -1, -2):
        state["a"], state["b"] = state["b"], state["a"] + 1
        for _ in range(i):
            last = state["a"] * 0.5
            state["a"] = last
    return state["a"] - state["b"]


def helpers(x):
    scale = lambda v: v * 2 if total(v) > 0 else v  # noqa: E731

    def twice(v):
        return scale(branches(v))

    return twice(x) * x.detach() + to_variable(np.float32([1, 2])) + 2 / x


def without_gradient(x):
    with dygraph.no_grad():
        y = x * 2
    z = x * 3
    z.stop_gradient = True
    return x * y * z


def explicit_loop(x):
    i = layers.zeros([1], "int64")
    _, y = layers.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, branches(y) / 4], [i, x])
    return y + x * np.float32([1, 2])


def floors(x):
    n = int(x[0, 0])
    return x * (n // 2) + n % 4 if -10 < n < 2 else x


FUNCTIONS = [
    *(branches, logic, early_returns, halving, jumps, long_range, return_from_loop),
    *(growing_list, filtering, growing_tensor, swapping, helpers, without_gradient),
    *(explicit_loop, floors),
]


def flat(nest):
    if isinstance(nest, dict | tuple | list):
        return [
            x for each in (nest.values() if isinstance(nest, dict) else nest) for x in flat(each)
        ]
    return [nest]


def outcome(function, array):
    x = to_variable(array.copy())
    x.stop_gradient = False
    outputs = flat(function(x))
    sum(map(total, outputs)).backward()
    return [*(each.numpy() for each in outputs), x.gradient()]


def assert_same(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)


def served(folder, *arrays):
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, fetches = fluid.io.load_inference_model(str(folder), executor)
        return executor.run(program, dict(zip(feeds, arrays)), fetches)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_program_gives_the_values_and_gradients_of_python(function, tmp_path):
    with dygraph.guard(fluid.CPUPlace()):
        wanted = [outcome(function, array) for array in INPUTS]
        for array, each in zip(INPUTS, wanted):
            assert_same(outcome(declarative(function), array), each)
        taller = np.concatenate(INPUTS[1:])
        wanted_taller = outcome(function, taller)
    assert len(ProgramTranslator().get_program_cache()) == 1
    ProgramTranslator().save_inference_model(tmp_path)
    for array, each in zip([*INPUTS, taller], [*wanted, wanted_taller]):
        assert_same(served(tmp_path, array), each[:-1])


class Block(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.__gain = dygraph.Linear(2, 2, act="tanh"), 2.0

    def forward(self, x):
        return self.fc(x) * self.__gain if total(x) > 0 else x


class Net(Block):
    def __init__(self):
        super().__init__()
        self.blocks = dygraph.Sequential(Block(), Block())
        self.norm, self.drop = dygraph.BatchNorm(2), dygraph.Dropout(0.5)
        self.unused, self.shift = dygraph.Linear(2, 2), 0.0

    @declarative
    def forward(self, x, drops=False):
        x = self.norm(self.blocks(x)) + super().forward(x) + self.shift
        return layers.dropout(self.drop(x), 0.5) if drops else x


def test_a_layer_trains_as_it_does_untranslated(eager):
    nets, results = [Net(), Net()], []
    nets[1].set_dict(nets[0].state_dict())
    for net, translated in zip(nets, (False, True)):
        ProgramTranslator().enable(translated)
        optimizer = fluid.optimizer.SGD(0.01, parameter_list=net.parameters())
        for array in INPUTS:
            first, second = net(to_variable(array)), net(to_variable(array + 1))
            total(first * second).backward()
            optimizer.minimize(first)
            net.clear_gradients()
        net.eval()
        output = net(to_variable(INPUTS[0]), drops=True).numpy()
        results.append([output, *(each.numpy() for each in net.parameters())])
        net.train()
    for found, wanted in zip(*results):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
    assert len(ProgramTranslator().get_program_cache()) == 2


def test_python_values_are_never_stale(eager):
    net, gains = Net(), [1.0]
    net.eval()
    scaled = declarative(lambda x, gain: net(x) * gain * gains[0])
    base = scaled(INPUTS[0], 1).numpy()
    net.shift, gains[0] = 1.0, 3.0
    assert_same([scaled(INPUTS[0], 1).numpy()], [(base + 1) * 3])
    assert_same([scaled(INPUTS[0], 2).numpy()], [(base + 1) * 6])
    net.norm.bias.set_value(np.float32([1, 1]))
    assert_same([scaled(INPUTS[0], 2).numpy()], [(base + 2) * 6])


class Counting(dygraph.Layer):
    calls = 0

    @declarative
    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_counters_and_random_numbers_of_python_move_on(eager):
    net, one = Counting(), np.float32([1])
    assert [float(net(one)) for _ in range(3)] == [1, 2, 3]
    for draw in np.random.rand, np.random.default_rng(0).random, random.random:
        noisy = declarative(lambda x, draw: x + draw())
        assert len({float(noisy(one, draw)) for _ in range(3)}) == 3


def test_a_model_that_needs_its_batch_size_checks_it(eager, tmp_path):
    declarative(lambda x: sum(row * i for i, row in enumerate(x)))(INPUTS[0])
    ProgramTranslator().save_inference_model(tmp_path)
    runner = StaticModelRunner(tmp_path)
    assert_same([runner(INPUTS[1]).numpy()], [INPUTS[1][1]])
    with pytest.raises(ValueError, match="declared with shape"):
        runner(np.concatenate(INPUTS))


@pytest.mark.parametrize("function", [halving, early_returns, filtering])
def test_saved_control_flow_exports_to_onnx(function, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from refluid.export.onnx.model import to_onnx

    with dygraph.guard(fluid.CPUPlace()):
        declarative(function)(INPUTS[0])
        wanted = outcome(function, INPUTS[2] * 1.5)[:-1]
    ProgramTranslator().save_inference_model(tmp_path)
    examples = [{"feed_0": x} for x in (*INPUTS, np.concatenate(INPUTS[1:]))]
    exported = to_onnx(InferenceModel.read(tmp_path), examples)
    found = onnxruntime.InferenceSession(exported.data).run(None, {"feed_0": INPUTS[2] * 1.5})
    assert_same(found, wanted)


def test_the_cache_is_bounded(eager):
    shifted = declarative(lambda x, shift: x + shift)
    for shift in range(MOST_PROGRAMS + 2):
        assert shifted(np.float32([0]), shift).numpy() == shift
    assert len(ProgramTranslator().get_program_cache()) == MOST_PROGRAMS


def two_types(x):
    return x if total(x) > 0 else None


def two_strings(x):
    name = "relu"
    if total(x) > 0:
        name = "tanh"
    return getattr(layers, name)(x)


def raising(x):
    if total(x) > 0:
        raise ValueError("positive")
    return x


def popping(x):
    found = [x]
    for _ in range(counted(x)):
        found.append(x)
    return found.pop()


REFUSED = [
    (two_types, "NoneType"),
    (two_strings, "'name'"),
    (raising, "raise"),
    (popping, "pop"),
    (lambda x: np.exp(np.array(x.numpy())), "NumPy"),
    (lambda x: max(x[0, 0], x[0, 1]), "truth"),
    (lambda x: [row for row in x if total(row) > 0], "truth"),
    (lambda x: layers.fc(x, 3), "makes the parameter"),
]


@pytest.mark.parametrize("function, words", REFUSED)
def test_what_cannot_be_translated_is_refused(eager, function, words):
    with pytest.raises(Unsupported, match=words):
        declarative(function)(INPUTS[0])
    assert fluid.in_dygraph_mode()


def test_a_traceback_has_the_users_line(eager):
    @declarative
    def wrong(x):
        if total(x) > 0:
            x = layers.matmul(x, layers.ones([3, 3], "float32"))
        return x

    with pytest.raises(fluid.core.EnforceNotMet, match="test_declarative") as caught:
        wrong(INPUTS[0])
    lines = [each.line for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert lines[-1].startswith("x = layers.matmul")


def test_static_programs_take_pythons_control_flow():
    program = fluid.Program()
    with fluid.program_guard(program):
        y = dygraph.dygraph_to_static_func(halving)(fluid.data("x", [None, 2]))
    (found,) = fluid.Executor(fluid.CPUPlace()).run(program, {"x": INPUTS[0]}, [y])
    assert_same([found], [INPUTS[0] / 32 * 7.5])


def test_the_program_and_the_code_can_be_seen():
    main, _, inputs, outputs = ProgramTranslator().get_program(halving, INPUTS[0])
    assert "while" in [op.type for op in main.global_block().ops]
    assert (inputs[0].shape, outputs[0].shape) == ((2, 2), (2, 2))
    assert "_jit.while_loop(" in ProgramTranslator().get_code(declarative(halving))
