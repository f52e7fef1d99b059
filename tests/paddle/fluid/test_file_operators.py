"""The operators save, load, save_combine and load_combine."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import paddle.fluid as fluid
from paddle.fluid import core, io, layers
from refluid.formats.tensors import read_separate
from running import PLACE, run, start, store, stored


def transfer(op_type, names, path, **attrs):
    program = fluid.Program()
    block = program.global_block()
    variables = [block.create_var(name=name, persistable=True) for name in names]
    slots = {"inputs": {"X": variables}} if "save" in op_type else {"outputs": {"Out": variables}}
    block.append_op(type=op_type, attrs={"file_path": str(path), **attrs}, **slots)
    fluid.Executor(PLACE).run(program)


def test_save_writes_a_tensor_stream_and_load_takes_any_shape_dtype_and_lod(tmp_path):
    tensor = fluid.global_scope().var("ids").get_tensor()
    tensor.set(np.array([[7], [8], [9]]), PLACE)
    tensor.set_lod([[0, 1, 3]])
    transfer("save", ["ids"], tmp_path / "new" / "ids")
    lod, description = struct.pack("<IQQ3Q", 0, 1, 24, 0, 1, 3), b"\x08\x03\x10\x03\x10\x01"
    expected = lod + struct.pack("<Ii", 0, 6) + description + struct.pack("<3q", 7, 8, 9)
    assert (tmp_path / "new" / "ids").read_bytes() == expected
    transfer("load", ["other"], tmp_path / "new" / "ids")
    assert_array_equal(stored("other"), np.array([[7], [8], [9]]), strict=True)
    assert fluid.global_scope().find_var("other").get_tensor().lod() == [[0, 1, 3]]


def test_a_combined_file_keeps_the_order_of_the_slot(tmp_path):
    store("b", [1, 2])
    store("a", [3])
    transfer("save_combine", ["b", "a"], tmp_path / "all", save_as_fp16=True)
    transfer("load_combine", ["first", "second"], tmp_path / "all")
    assert_array_equal(stored("first"), np.float16([1, 2]), strict=True)
    assert_array_equal(stored("second"), np.float16([3]), strict=True)
    with pytest.raises(core.EnforceNotMet, match="holds 2 tensors, not 1"):
        transfer("load_combine", ["a"], tmp_path / "all")
    assert stored("a").tolist() == [3]


def test_a_part_is_loaded_and_a_file_is_not_overwritten(tmp_path):
    store("w", np.arange(8).reshape(4, 2))
    transfer("save", ["w"], tmp_path / "w")
    transfer("load", ["part"], tmp_path / "w", seek=2, shape=[2, 2], load_as_fp16=True)
    assert_array_equal(stored("part"), np.float16([[2, 3], [4, 5]]), strict=True)
    with pytest.raises(core.EnforceNotMet, match="no part of shape"):
        transfer("load", ["part"], tmp_path / "w", seek=6, shape=[2, 2])
    with pytest.raises(core.EnforceNotMet, match="overwrite is off"):
        transfer("save", ["part"], tmp_path / "w", overwrite=False)


def test_the_layer_reads_at_each_run_and_checks_the_dtype_that_is_computed_with(tmp_path):
    x = layers.create_tensor("float32")
    layers.load(x, tmp_path / "x")
    doubled = layers.scale(x, 2.0)
    for values in ([1], [[2, 3]]):
        store("w", values)
        transfer("save", ["w"], tmp_path / "x")
        assert_array_equal(run([doubled])[0], 2 * np.array(values))
    transfer("save", ["w"], tmp_path / "x", save_as_fp16=True)
    with pytest.raises(core.EnforceNotMet, match="declared as float32"):
        run([doubled])


def test_a_training_step_saves_a_weight_before_and_after_its_update(tmp_path):
    def save(var, name):
        attrs = {"file_path": str(tmp_path / name)}
        var.block.append_op(type="save", inputs={"X": var}, attrs=attrs)

    ids = fluid.data("ids", [None, 1], "int64")
    loss = layers.reduce_sum(layers.embedding(ids, [3, 1], is_sparse=True, param_attr="w"))
    save(loss.block.var("w"), "before")
    fluid.optimizer.SGD(1.0).minimize(loss)
    save(loss.block.var("w"), "after")
    save(loss.block.var("w@GRAD"), "grad")
    start()
    store("w", [[5], [6], [7]])
    run([loss], ids=np.array([[1]]))
    for name, expected in {"before": [5, 6, 7], "after": [5, 5, 7], "grad": [0, 1, 0]}.items():
        with open(tmp_path / name, "rb") as file:
            assert read_separate(file, name)[0].ravel().tolist() == expected


@pytest.mark.parametrize("op_type", ["save", "load", "save_combine", "load_combine"])
@pytest.mark.parametrize(
    "read",
    [
        lambda folder, data: fluid.Program.parse_from_string(data),
        lambda folder, data: core.ProgramDesc(data),
        lambda folder, data: io.load_inference_model(folder, None),
        lambda folder, data: io.load_inference_model(None, None, data, b""),
        lambda folder, data: core.create_paddle_predictor(core.AnalysisConfig(folder)),
    ],
)
def test_a_program_from_bytes_touches_no_file(op_type, read, tmp_path):
    x = layers.ones([1], "float32")
    slots = {"inputs": {"X": x}} if "save" in op_type else {"outputs": {"Out": x}}
    x.block.append_op(type=op_type, attrs={"file_path": str(tmp_path / "other")}, **slots)
    data = x.block.program.desc.serialize_to_string()
    (tmp_path / "__model__").write_bytes(data)
    with pytest.raises(core.EnforceNotMet, match="may not use files"):
        read(tmp_path, data)
    assert not (tmp_path / "other").exists()
