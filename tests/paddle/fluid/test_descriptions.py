import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import core, layers
from running import PLACE, run, start

X = np.array([[1, 2]], "float32")


@pytest.fixture
def doubled():
    return layers.scale(fluid.data("x", [None, 2]), 2.0)


def test_a_variable_is_read_and_redeclared(doubled):
    desc = doubled.desc
    assert (desc.name(), desc.shape(), desc.lod_level()) == ("scale_0.tmp_0", [-1, 2], 0)
    assert desc == doubled.block.desc.find_var(b"scale_0.tmp_0")
    desc.set_shape([3, 2])
    desc.set_dtype(core.VarDesc.VarType.FP64)
    assert (doubled.shape, doubled.dtype) == ((3, 2), core.VarDesc.VarType.FP64)


def test_edits_reach_a_program_that_has_already_run(doubled):
    other = layers.scale(doubled.block.var("x"), 10.0)
    result = layers.scale(doubled, 1.0)
    assert run(result, x=X).tolist() == [[2, 4]]
    doubled.op.desc._set_attr("bias", 1)
    assert run(result, x=X).tolist() == [[3, 5]]
    result.op.desc._rename_input(doubled.name, other.name)
    assert run(result, x=X).tolist() == [[10, 20]]
    other.desc.set_persistable(True)
    run(result, x=X)
    kept = fluid.global_scope().find_var(other.name).get_tensor()
    assert np.array(kept).tolist() == [[10, 20]]
    assert kept._place().is_cpu_place()


def test_an_operator_is_copied_and_rewired(doubled):
    block = doubled.block
    block.desc.var(b"again")
    op = block.desc.append_op()
    op.copy_from(doubled.op.desc)
    op.set_input("X", [doubled.name])
    op._rename_output(doubled.name, "again")
    op.infer_shape(block.desc)
    block.program._sync_with_cpp()
    assert block.var("again").shape == (-1, 2)
    assert doubled.op.input("X") == ["x"]
    assert run(block.var("again"), x=X).tolist() == [[4, 8]]
    block.desc._remove_op(1, 2)
    block.program._sync_with_cpp()
    assert block.ops == [doubled.op]


def test_an_operator_fills_in_a_blank_description(doubled):
    block = doubled.block
    out = block.create_var()
    fluid.framework.Operator(block, block.desc.append_op(), "square", {"X": doubled}, {"Out": out})
    assert run(layers.scale(out, -1.0), x=X).tolist() == [[-4, -16]]


def test_bytes_and_copies_are_independent_programs(doubled):
    original = fluid.default_main_program().desc
    for source in (original, original.serialize_to_string()):
        desc = core.ProgramDesc(source)
        desc.block(0).op(0)._set_attr("scale", 3.0)
        copy = fluid.Program._construct_from_desc(desc)
        assert run(doubled.name, copy, x=X).tolist() == [[3, 6]]
    assert run(doubled, x=X).tolist() == [[2, 4]]


def test_a_saved_model_names_its_feeds_and_fetches(doubled, tmp_path):
    total = doubled + layers.fc(fluid.data("a", [None, 2]), 2)
    fluid.io.save_inference_model(str(tmp_path), ["x", "a"], [total, doubled], start())
    desc = core.ProgramDesc((tmp_path / "__model__").read_bytes())
    _, _, fetches = fluid.io.load_inference_model(str(tmp_path), fluid.Executor(PLACE))
    assert desc.get_feed_target_names() == ["x", "a"]
    assert desc.get_fetch_target_names() == [each.name for each in fetches]


def test_renaming_follows_a_variable_into_a_recurrence():
    x = fluid.data("x", [None, 3, 2])
    outputs, _ = layers.rnn(layers.GRUCell(2), x, time_major=True)
    start()
    steps = np.ones((2, 3, 2), "float32")
    before = run(outputs, x=steps)
    assert x.block._rename_var("x", "renamed") is x
    np.testing.assert_array_equal(run(outputs, renamed=steps), before)
    with pytest.raises(ValueError, match="already a variable"):
        x.block._rename_var("renamed", outputs.name)


def test_setting_a_name_changes_only_the_declaration(doubled):
    for var in doubled.block.vars.values():
        var.name = f"teacher_{var.name}"
    assert list(doubled.block.vars) == ["teacher_x", "teacher_scale_0.tmp_0"]
    assert doubled.op.input("X") == ["x"]
