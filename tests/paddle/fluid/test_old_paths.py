"""Old module paths, and the small functions that scripts call once."""

import inspect
import logging

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.layers.rnn import LSTMCell
from paddle.fluid.log_helper import get_logger
from paddle.fluid.wrapped_decorator import wrap_decorator
from refluid.errors import Unsupported
from running import run, start


def test_old_modules_hold_the_same_layers():
    assert layers.nn.fc is layers.fc
    assert layers.tensor.assign is layers.assign
    assert layers.ops.cos is layers.cos
    assert LSTMCell is layers.LSTMCell
    assert inspect.isfunction(layers.rnn)


def test_importing_every_layer_brings_no_module():
    names = {}
    exec("from paddle.fluid.layers import *", names)
    assert "fc" in names
    assert not any(map(inspect.ismodule, names.values()))


def test_require_version():
    fluid.require_version("1.8")
    fluid.require_version("1.8.5", "1.8.5.0")
    for bounds in (["1.10"], ["1.6", "1.8"]):
        with pytest.raises(Unsupported, match=r"offers 1\.8\.5"):
            fluid.require_version(*bounds)
    with pytest.raises(ValueError, match="one to four numbers"):
        fluid.require_version("1.8rc")
    with pytest.raises(TypeError):
        fluid.require_version(1.8)


@pytest.mark.parametrize("call", [fluid.memory_optimize, fluid.release_memory])
def test_memory_calls_warn(call):
    with pytest.warns(UserWarning, match="no effect"):
        call(fluid.default_main_program())


def test_device_guard_checks_its_device():
    with pytest.raises(ValueError, match="'tpu'"), fluid.device_guard("tpu"):
        pass


def test_get_places_declares_a_list_of_places():
    assert layers.device.get_places().type == fluid.core.VarDesc.VarType.PLACE_LIST


def test_memory_usage_counts_what_is_written():
    layers.relu(fluid.data("x", [None, 256]))
    usage = fluid.contrib.memory_usage(fluid.default_main_program(), 10)
    assert usage == (pytest.approx(10.5), pytest.approx(11), "KB")


@pytest.mark.parametrize("seed", [None, -7, 3])
def test_shuffle_batch_gives_a_new_order_at_each_run(seed):
    rows = np.arange(40, dtype="float32").reshape(20, 2)
    shuffled = fluid.contrib.shuffle_batch(fluid.data("x", [None, 2]), seed)
    start()
    first, second = (run(shuffled, x=rows).tolist() for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == rows.tolist()


def test_trainers_share_batches_in_whole_rounds(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    assert list(fluid.contrib.reader.distributed_batch_reader(lambda: range(8))()) == [1, 4]


def test_a_wrapped_decorator_keeps_the_signature():
    @wrap_decorator(lambda func: lambda *args: 2 * func(*args))
    def add(a, b=1):
        return a + b

    assert (add(2), str(inspect.signature(add))) == (6, "(a, b=1)")


def test_a_logger_uses_its_format(capsys):
    get_logger("old_paths", logging.INFO, "<%(message)s>").info("hello")
    assert capsys.readouterr().err == "<hello>\n"


def test_the_extension_has_the_names_of_core():
    from paddle.fluid.core_avx import EnforceNotMet, VarDesc

    assert (EnforceNotMet, VarDesc) == (fluid.core.EnforceNotMet, fluid.core.VarDesc)


def test_a_script_can_replace_what_counts_as_a_nest(monkeypatch):
    shapes = [[2, 3], [4]]
    with monkeypatch.context() as patch:
        patch.setattr(layers.utils, "is_sequence", lambda nest: isinstance(nest[0], list))
        assert layers.utils.map_structure(lambda shape: [-1, *shape], shapes) == [
            [-1, 2, 3],
            [-1, 4],
        ]
    assert layers.utils.flatten(shapes) == [2, 3, 4]
