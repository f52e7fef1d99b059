"""Each test turns a model of today into an old one, and loads that."""

import pickle

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from refluid.formats.schema import new_message, parse_message
from running import PLACE, run, start, stored

X = sample(4, 3)


@pytest.fixture
def message(tmp_path):
    y = layers.fc(layers.data("x", [3]), 2, act="tanh", bias_attr=False)
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], start())
    message = parse_message("ProgramDesc", (tmp_path / "__model__").read_bytes(), "the model")
    message.ClearField("version")
    (tanh,) = (op for op in message.blocks[0].ops if op.type == "tanh")
    tanh.outputs[0].parameter = "Y"
    return message


def assert_loads(folder, data):
    (folder / "__model__").write_bytes(data)
    expected = np.tanh(X @ stored("fc_0.w_0"))
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, fetches = fluid.io.load_inference_model(str(folder), fluid.Executor(PLACE))
        assert feeds == ["x"]
        np.testing.assert_allclose(run(fetches[0], program, x=X), expected, rtol=1e-5)


def with_early_variables(message, layout):
    program, block = new_message("EarlyProgram"), message.blocks[0]
    early = program.blocks.add(idx=0, parent_idx=-1, ops=block.ops)
    for var in block.vars:
        described = {"lod_tensor": var.type.lod_tensor} if var.type.HasField("lod_tensor") else {}
        fields = {"name": var.name, "kind": var.type.type - 6, "persistable": var.persistable}
        early.vars.append(new_message(layout, **fields, **described).SerializeToString())
    return program.SerializeToString()


def test_an_activation_whose_output_was_y(tmp_path, message):
    assert_loads(tmp_path, message.SerializeToString())


@pytest.mark.parametrize("layout", ["VarDesc2017", "VarDesc2018"])
def test_early_declarations_of_variables(tmp_path, message, layout):
    assert_loads(tmp_path, with_early_variables(message, layout))


def test_an_early_name_that_is_not_text_is_refused(tmp_path, message):
    damaged = with_early_variables(message, "VarDesc2017").replace(b"fc_0", b"fc_\xff")
    with pytest.raises(ValueError, match="__model__ is cut short or damaged"):
        assert_loads(tmp_path, damaged)


def test_the_pickle_of_2017(tmp_path, message):
    ops = message.blocks[0].ops
    fetched = ops[-1].inputs[0].arguments[0]
    del ops[0], ops[-1]
    model = {
        "program_desc_str": with_early_variables(message, "VarDesc2017"),
        "feed_var_names": ["x"],
        "fetch_var_names": [fetched],
    }
    assert_loads(tmp_path, pickle.dumps(model, 3))
