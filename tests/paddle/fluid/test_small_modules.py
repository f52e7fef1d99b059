import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import core, debugger, default_scope_funcs, layers
from paddle.fluid.annotations import deprecated
from paddle.fluid.contrib.model_stat import summary

CPU = fluid.CPUPlace()


def declare(name, **options):
    block = fluid.default_main_program().global_block()
    return block.create_var(name=name, persistable=True, dtype="float32", **options)


def test_selected_rows_in_a_scope_are_a_sparse_gradient():
    scope = fluid.global_scope()
    rows = scope.var("g").get_selected_rows()
    rows.set_height(3)
    rows.set_rows([2, 0, 2])
    rows.get_tensor().set(np.float32([[1], [2], [3]]), CPU)
    scope.var("w").get_tensor().set(np.zeros((3, 1), "float32"), CPU)
    w, g = (
        declare("w", shape=[3, 1]),
        declare("g", shape=[3, 1], type=core.VarDesc.VarType.SELECTED_ROWS),
    )
    inputs = {"Param": w, "Grad": g, "LearningRate": layers.ones([1], "float32")}
    w.block.append_op(type="sgd", inputs=inputs, outputs={"ParamOut": w})
    assert fluid.Executor(CPU).run(fetch_list=[w])[0].tolist() == [[-2], [0], [-4]]
    again = scope.find_var("g").get_selected_rows()
    assert (again.rows(), again.height(), again.numel()) == ([2, 0, 2], 3, 3)
    with pytest.raises(core.EnforceNotMet, match=r"float32\[3, 1\], not of the kind SparseRows"):
        scope.var("w").get_selected_rows()


def test_changes_to_an_array_in_a_scope_reach_a_program():
    array, tensor = fluid.global_scope().var("a").get_lod_tensor_array(), fluid.LoDTensor()
    for value in (1, 2):
        tensor.set(np.float32([value]), CPU)
        array.append(tensor)
    array[1].set(np.float32([5]), CPU)
    var = declare("a", shape=[1], type=core.VarDesc.VarType.LOD_TENSOR_ARRAY)
    items = [layers.array_read(var, layers.fill_constant([1], "int64", i)) for i in (0, 1)]
    assert [each.item() for each in fluid.Executor(CPU).run(fetch_list=items)] == [1, 5]


def test_a_rank_table_can_be_read_from_the_scope():
    table = layers.lod_rank_table(fluid.data("x", [None, 1], lod_level=1))
    table.persistable = True
    fed = fluid.create_lod_tensor(np.zeros((6, 1), "float32"), [[1, 3, 2]], CPU)
    fluid.Executor(CPU).run(feed={"x": fed})
    found = fluid.global_scope().find_var(table.name).get_lod_rank_table()
    assert found.items() == [(1, 3), (2, 2), (0, 1)]


def test_a_local_scope_hides_its_numbers_when_it_ends():
    def inside():
        default_scope_funcs.var("n").set_int(4)
        found = default_scope_funcs.find_var("n")
        assert (found.is_int(), found.is_float(), found.get_int()) == (True, False, 4)

    default_scope_funcs.scoped_function(inside)
    assert default_scope_funcs.find_var("n") is None
    number = core.Variable()
    number.set_float(0.5)
    assert number.get_float() == 0.5


def network():
    hidden = layers.conv2d(fluid.data("x", [None, 4, 6, 6]), 2, 3, groups=2, bias_attr=False)
    layers.fc(layers.relu(layers.relu(hidden)), 5, bias_attr=False)
    return fluid.default_main_program()


def test_operators_and_their_arithmetic_are_counted(capsys):
    singles, pairs = fluid.contrib.op_freq_statistic(network())
    assert singles == [("relu", 2), ("conv2d", 1), ("mul", 1)]
    assert dict(pairs) == {"conv2d->relu": 1, "relu->relu": 1, "relu->mul": 1}
    summary(fluid.default_main_program())
    text = capsys.readouterr().out
    assert f"PARAMs: {36 + 161}(" in text
    assert f"FLOPs: {2 * 32 * 18 + 2 * 32 + 160}(" in text


def test_the_debugger_prints_and_draws_a_block(tmp_path):
    assert "relu_1.tmp_0 = relu(X=relu_0.tmp_0" in debugger.pprint_program_codes(network())
    block = fluid.default_main_program().global_block()
    debugger.draw_block_graphviz(block, ["relu$"], tmp_path / "graph.dot")
    text = (tmp_path / "graph.dot").read_text()
    assert (text.count("->"), text.count("color=red")) == (10, 2)


def test_a_slot_description_is_edited_as_text(tmp_path):
    path = tmp_path / "feed.proto"
    path.write_text(
        'name: "MultiSlotDataFeed" multi_slot_desc { slots { name: "a" type: "float" } }'
    )
    described = fluid.DataFeedDesc(path)
    described.set_batch_size(7)
    described.set_use_slots(["a"])
    assert "batch_size: 7" in described.desc()
    assert "is_used: true" in described.desc()
    with pytest.raises(KeyError, match="no slot 'b'"):
        described.set_dense_slots(["b"])


def test_the_installation_check_leaves_the_program_alone(capsys):
    fluid.install_check.run_check()
    assert "is installed" in capsys.readouterr().out
    assert not fluid.default_main_program().global_block().ops


def test_a_deprecated_function_names_its_replacement(capsys):
    assert deprecated("1.0", "new")(abs)(-1) == 1
    assert capsys.readouterr().err == "abs is deprecated since 1.0: use new.\n"
