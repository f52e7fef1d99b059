"""What is kept from run to run, and for how long."""

import gc
import random
import threading
import weakref

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.backends.cpu import matmul
from refluid.core.persistent_vector import PersistentVector
from refluid.runtime.locking import between_steps
from running import run, start, store, stored


def test_plans_share_a_packed_weight_until_it_changes(monkeypatch):
    packings, pack = [], matmul.pack_matrices
    monkeypatch.setattr(matmul, "pack_matrices", lambda each: packings.append(1) or pack(each))
    out = layers.fc(fluid.data("x", [None, 512]), 512, param_attr="w", bias_attr=False)
    fetches, x = [out, out * 2, out * 3], np.ones((4, 512), "float32")
    start()
    for value in 1, 2:
        store("w", np.full((512, 512), value))
        assert [run(each, x=x)[0, 0] / 512 for each in fetches] == [value, 2 * value, 3 * value]
        assert len(packings) == value


def test_constants_made_alike_of_different_weights_are_kept_apart():
    first, second = (layers.create_parameter([1], "float32", name) for name in "ab")
    results = [first - second, second - first, first - first, first * 2, first * 3]
    x = fluid.data("x", [1])
    sums = [x + each for each in results]
    store("a", [1])
    store("b", [10])
    assert [run(each, x=[0]).item() for each in sums] == [-9, 9, 0, 2, 3]


def test_a_model_whose_py_func_is_its_own_method_is_freed():
    class Model:
        def __init__(self):
            self.program = fluid.Program()
            with fluid.program_guard(self.program, fluid.Program()):
                layers.py_func(self.watch, fluid.data("x", [1]) * 2, None)
            run([], self.program, x=[1])

        def watch(self, value):
            pass

    model = weakref.ref(Model())
    gc.collect()
    assert model() is None


def test_every_version_of_a_persistent_vector_stays_as_it_was():
    draw = random.Random(0)
    versions = [(PersistentVector(range(size)), list(range(size))) for size in (0, 32, 33, 1025)]
    for item in range(300):
        vector, expected = draw.choice(versions)
        index = draw.choice([len(expected), draw.randrange(len(expected) + 70)])
        expected = expected + [None] * (index + 1 - len(expected))
        expected[index] = item
        versions.append((vector.set(index, item), expected))
    for vector, expected in versions:
        assert list(vector) == expected
        assert [vector.get(index) for index in range(-1, len(vector) + 1)] == [
            None,
            *expected,
            None,
        ]


def test_a_save_beside_a_training_thread_holds_one_step(tmp_path):
    zeros = fluid.initializer.Constant(0)
    weights = [
        layers.create_parameter([300_000], "float32", n, default_initializer=zeros) for n in "ab"
    ]
    fluid.optimizer.SGD(1.0).minimize(layers.sums([layers.reduce_sum(w) for w in weights]))
    executor, stop, stepped = start(), threading.Event(), threading.Event()
    program = fluid.default_main_program()

    def train():
        while not stop.is_set():
            executor.run(program)
            stepped.set()

    saves = {
        "folder": lambda path: fluid.io.save_params(executor, path),
        "state": lambda path: fluid.save(program, path),
    }
    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        for name, save in [*saves.items()] * 8:
            stepped.clear()
            assert stepped.wait(60)
            save(str(tmp_path / name))
            state = fluid.io.load_program_state(str(tmp_path / name))
            assert len(np.unique([state["a"], state["b"]])) == 1
    finally:
        stop.set()
        trainer.join()


def test_a_step_may_save_and_a_save_may_step(tmp_path):
    loss = layers.mean(layers.create_parameter([1], "float32", "w"))
    layers.py_func(lambda: fluid.io.save_params(executor, str(tmp_path)), [], None)
    fluid.optimizer.SGD(1.0).minimize(loss)
    executor = start()
    with between_steps():
        executor.run()
    assert fluid.io.load_program_state(str(tmp_path))["w"] - 1 == stored("w")
