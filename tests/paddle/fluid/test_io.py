import copy
import os
import pickle
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import core, io, layers
from refluid.errors import EnforceNotMet, FormatError
from refluid.formats.program import decode_program, encode_program
from refluid.ir import OpDesc
from running import run, sequences, start, store, stored

X = sample(4, 3)


def trained(width=2):
    out = layers.fc(fluid.data("x", [None, 3]), width, param_attr="w", bias_attr="b")
    fluid.optimizer.Adam(0.1).minimize(layers.mean(layers.dropout(out, 0.5)))
    executor = start()
    run([], x=X)
    return executor, out


def state():
    return {
        v.name: stored(v.name) for v in fluid.default_main_program().list_vars() if v.persistable
    }


def via_state(path, var_list=None):
    fluid.set_program_state(fluid.default_main_program(), fluid.load_program_state(path, var_list))


def persistables():
    return io.get_program_persistable_vars(fluid.default_main_program())


def save_pickles(executor, path):
    fluid.save(fluid.default_main_program(), path)


def save_combined(executor, path):
    io.save_persistables(executor, path, filename="all")


def load(executor, path, var_list=None):
    fluid.load(fluid.default_main_program(), path, executor, var_list)


@pytest.mark.parametrize(
    ("save", "restore"),
    [
        (io.save_persistables, io.load_persistables),
        (io.save_persistables, load),
        (io.save_persistables, lambda _, path: via_state(path)),
        (save_combined, lambda executor, path: io.load_persistables(executor, path, None, "all")),
        (save_combined, lambda executor, path: load(executor, path / "all", persistables())),
        (save_combined, lambda _, path: via_state(path / "all", persistables())),
        (save_pickles, load),
        (save_pickles, lambda _, path: via_state(f"{path}.pdparams")),
    ],
)
def test_a_checkpoint_restores_every_variable(save, restore, tmp_path):
    executor, _ = trained()
    saved = state()
    save(executor, tmp_path / "out")
    with fluid.scope_guard(fluid.Scope()):
        restore(executor, tmp_path / "out")
        np.testing.assert_equal(state(), saved)


def test_a_load_that_fails_changes_nothing(tmp_path):
    executor, _ = trained()
    io.save_params(executor, tmp_path)
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-1])
    run([], x=X)
    before = state()
    with pytest.raises(FormatError, match=str(tmp_path / "b")):
        io.load_params(executor, tmp_path)
    np.testing.assert_equal(state(), before)


@pytest.mark.parametrize("wrong", [np.zeros((3, 5), "float32"), np.zeros((3, 2)), "text"])
def test_a_state_that_does_not_fit_is_refused_whole(wrong):
    trained()
    before = state()
    with pytest.raises(FormatError, match="'w' in the state"):
        fluid.set_program_state(fluid.default_main_program(), before | {"b": [0, 0], "w": wrong})
    np.testing.assert_equal(state(), before)


def test_a_partial_load_warns(tmp_path):
    executor, _ = trained()
    io.save_params(executor, tmp_path)
    with pytest.warns(UserWarning, match="were not loaded: b"):
        io.load_vars(executor, tmp_path, predicate=lambda var: var.name == "w")


def test_saving_before_the_startup_program_leaves_no_file(tmp_path):
    layers.fc(fluid.data("x", [None, 3]), 2)
    with pytest.raises(EnforceNotMet, match="startup program"):
        io.save_params(fluid.Executor(fluid.CPUPlace()), tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("combined", "files"), [(None, ["b", "w"]), ("weights", ["weights"])])
def test_an_inference_model_is_pruned_and_leaves_the_program_alone(combined, files, tmp_path):
    executor, out = trained()
    text = str(fluid.default_main_program())
    for _ in range(2):
        names = io.save_inference_model(tmp_path, "x", out, executor, params_filename=combined)
        assert names == ["save_infer_model/scale_0.tmp_0"]
    assert str(fluid.default_main_program()) == text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__model__", *files]
    expected = X @ stored("w") + stored("b")
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, targets = io.load_inference_model(tmp_path, executor, None, combined)
        assert feeds == ["x"]
        np.testing.assert_allclose(run(targets[0], program, x=X), expected, atol=1e-6)


def test_a_model_loads_from_memory(tmp_path):
    executor, out = trained()
    io.save_inference_model(tmp_path, ["x"], [out], executor, program_only=True)
    data, weights = (tmp_path / "__model__").read_bytes(), io.save_params(executor, None)
    expected = stored("w")
    with fluid.scope_guard(fluid.Scope()):
        io.load_inference_model(None, executor, data, weights)
        np.testing.assert_array_equal(stored("w"), expected)


def test_replacing_another_models_weights_warns(tmp_path):
    executor, out = trained()
    for name in ("first", "second"):
        run([], x=X)
        io.save_inference_model(tmp_path / name, ["x"], [out], executor)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            io.load_inference_model(tmp_path / "first", executor)
    with pytest.warns(UserWarning, match="model loaded from .*first"):
        io.load_inference_model(tmp_path / "second", executor)


@pytest.mark.parametrize(
    ("op_type", "message"), [("save", "may not use files"), ("mul_grad", "gradient operators")]
)
def test_a_model_with_a_foreign_operator_is_refused(op_type, message, tmp_path):
    executor, out = trained()
    io.save_inference_model(tmp_path, ["x"], [out], executor)
    program = decode_program((tmp_path / "__model__").read_bytes())
    program.blocks[0].ops.append(OpDesc(op_type, {"X": ["w"]}, attrs={"file_path": "stolen"}))
    (tmp_path / "__model__").write_bytes(encode_program(program))
    with pytest.raises(EnforceNotMet, match=message):
        core.create_paddle_predictor(core.AnalysisConfig(tmp_path))


@pytest.fixture
def summing_model(tmp_path):
    """A model that sums the rows of each sequence of ids, and scales them by a second input."""
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64", 1), [9, 1], param_attr="table")
    out = layers.sequence_pool(rows, "sum") * fluid.data("factor", [1])
    executor = start()
    store("table", np.arange(9).reshape(9, 1))
    io.save_inference_model(tmp_path, ["ids", "factor"], [out, rows], executor, None, "m", "p")
    return core.AnalysisConfig(tmp_path / "m", tmp_path / "p")


def test_the_predictor_takes_paddle_tensors(summing_model):
    ids, factor = core.PaddleTensor(np.int64([1, 2, 3])), core.PaddleTensor()
    ids.shape, ids.lod = [3, 1], [[0, 2, 2, 3]]
    factor.data, factor.shape = core.PaddleBuf([2.0]), [1]
    sums, rows = core.create_paddle_predictor(summing_model).run([ids, factor])
    assert (sums.shape, sums.data.float_data()) == ([3, 1], [6, 0, 6])
    assert (rows.lod, rows.as_ndarray().tolist()) == ([[0, 2, 2, 3]], [[1], [2], [3]])

    summing_model.switch_specify_input_names()
    ids.name, factor.name = "ids", "factor"
    predictor = core.create_paddle_predictor(summing_model)
    assert predictor.run([factor, ids])[0].data.float_data() == [6, 0, 6]
    ids.shape = [4, 1]
    with pytest.raises(ValueError, match=r"'ids' is wrong: the shape \[4, 1\]"):
        predictor.run([factor, ids])


def zero_copy(predictor, ids, offsets):
    predictor.get_input_tensor("ids").copy_from_cpu(np.int64(ids).reshape(-1, 1))
    predictor.get_input_tensor("ids").set_lod([offsets])
    predictor.get_input_tensor("factor").copy_from_cpu(np.float32([1]))
    predictor.zero_copy_run()
    return predictor.get_output_tensor(predictor.get_output_names()[0]).copy_to_cpu()


def test_threads_share_a_predictor_and_clones_share_its_weights(summing_model):
    predictor = core.create_paddle_predictor(summing_model)
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: int(zero_copy(predictor, [3] * n, [0, n])), range(300))
        assert list(sums) == [3 * n for n in range(300)]
    assert predictor.clone().scope() is predictor.scope()


def test_the_predictor_takes_an_empty_batch_and_refuses_bad_offsets(summing_model):
    predictor = core.create_paddle_predictor(summing_model)
    assert zero_copy(predictor, [], [0]).shape == (0, 1)
    with pytest.raises(ValueError, match=r"'ids' is wrong: .* 977"):
        zero_copy(predictor, [1, 2], [0, 977])
    with pytest.raises(ValueError, match="Did you mean 'ids'"):
        predictor.get_input_tensor("id")


def test_a_variable_keeps_its_lod_in_a_file(tmp_path):
    var = layers.create_global_var([3, 1], 0, "int16", persistable=True, name="a/b")
    variable = fluid.global_scope().var("a/b").get_tensor()
    variable.assign(*sequences(np.int16([[1], [2], [3]]), [1, 2]).value)
    io.save_vars(None, tmp_path, vars=[var])
    variable._clear()
    io.load_vars(None, tmp_path, vars=[var])
    assert (variable.lod(), np.array(variable).dtype) == ([[0, 1, 3]], np.int16)


def test_a_whole_program_is_saved_without_feeds_or_targets(tmp_path):
    layers.fc(fluid.data("x", [None, 2]), 3, param_attr="w", bias_attr="b")
    assert io.save_inference_model(tmp_path, [], [], start(), export_for_deployment=False) == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["__model__.main_program", "b", "w"]
    with pytest.raises(ValueError, match="target_vars"):
        io.save_inference_model(tmp_path, ["x"], [], start())


def test_the_views_of_a_dict_stand_for_lists(tmp_path):
    named = {"x": fluid.data("x", [1]) * 2}
    io.save_inference_model(tmp_path, named.keys(), named.values(), start())
    program, feeds, fetches = io.load_inference_model(tmp_path, None)
    assert feeds == ["x"]
    assert len(program._prune_with_input(named, fetches).global_block().ops) == 2
    assert start().run(program, {"x": np.float32([4])}, iter(fetches))[0] == 8


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_predictor_its_clone_and_its_config_can_be_copied(copied, summing_model):
    predictor = core.create_paddle_predictor(copied(summing_model))
    zero_copy(predictor, [1], [0, 1])
    for path in (summing_model.prog_file(), summing_model.params_file()):
        os.remove(path)
    predictor.scope().find_var("table").get_tensor().set(np.full((9, 1), 5, "float32"))
    for there in copied([predictor, predictor.clone()]):
        assert zero_copy(there, [1, 2], [0, 2]).tolist() == [[10]]
        assert there.scope() is not predictor.scope()


def test_an_output_handle_holds_the_last_result_of_either_kind_of_run(summing_model):
    predictor = core.create_paddle_predictor(summing_model)
    handle = predictor.get_output_tensor(predictor.get_output_names()[1])
    zero_copy(predictor, [1], [0, 1])
    ids = core.PaddleTensor(np.int64([[4], [5]]), lod=[[0, 1, 2]])
    predictor.run([ids, core.PaddleTensor(np.float32([1]))])
    assert (handle.copy_to_cpu().tolist(), handle.lod()) == ([[4], [5]], [[0, 1, 2]])
    zero_copy(predictor, [7], [0, 1])
    assert handle.copy_to_cpu().tolist() == [[7]]


@pytest.mark.parametrize("shape", [(6, 6, 3), (3, 6, 6), (1, 1, 3, 6, 6)])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x: layers.conv2d(x, 2, 3),
        lambda x: layers.conv2d_transpose(x, 2, filter_size=3),
        lambda x: layers.pool2d(x, 2),
        lambda x: layers.pool2d(x, global_pooling=True),
        lambda x: layers.adaptive_pool2d(x, 2),
        lambda x: layers.resize_bilinear(x, [2, 2]),
        lambda x: layers.pad2d(x, [1, 1, 1, 1]),
        layers.lrn,
    ],
)
def test_a_picture_of_another_rank_is_refused_for_its_rank(layer, shape, tmp_path):
    io.save_inference_model(tmp_path, ["x"], [layer(fluid.data("x", [None, 3, 6, 6]))], start())
    predictor = core.create_paddle_predictor(core.AnalysisConfig(tmp_path))
    with pytest.raises(EnforceNotMet, match=r"'x' is declared 4-D, as \[-1, 3, 6, 6\], but got"):
        predictor.run([core.PaddleTensor(np.ones(shape, "float32"))])


@pytest.mark.parametrize("filename", [None, "all"])
def test_state_that_operators_resize_loads_in_any_shape(filename, tmp_path):
    history = layers.create_global_var([1], 0, "float32", persistable=True, name="history")
    layers.assign(layers.concat([history, fluid.data("x", [1])]), history)
    start()
    store("history", [1, 2, 3])
    io.save_persistables(None, tmp_path, filename=filename)
    io.load_persistables(start(), tmp_path, filename=filename)
    assert stored("history").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("save", "restore"), [(io.save_persistables, io.load_persistables), (save_pickles, load)]
)
def test_a_checkpoint_may_have_the_shape_that_the_scope_holds(save, restore, tmp_path):
    layers.create_parameter([2], "float32", "w")
    executor = start()
    store("w", [1, 2, 3])
    save(executor, tmp_path / "saved")
    store("w", [0, 0, 0])
    restore(executor, tmp_path / "saved")
    assert stored("w").tolist() == [1, 2, 3]
    with fluid.scope_guard(fluid.Scope()), pytest.raises(FormatError, match=r"float32\[3\]"):
        restore(start(), tmp_path / "saved")


def test_a_model_is_saved_with_the_shapes_of_its_weights(tmp_path):
    weight = layers.create_parameter([2], "float32", "w")
    executor = start()
    store("w", [[1, 2, 3]])
    io.save_inference_model(tmp_path, [], [weight * 2], executor)
    program, _, _ = io.load_inference_model(tmp_path, executor)
    assert (program.global_block().var("w").shape, weight.shape) == ((1, 3), (2,))


def test_a_models_table_may_have_other_rows_but_not_other_columns(tmp_path):
    rows = fluid.embedding(fluid.data("ids", [None], "int64"), [4, 2], param_attr="table")
    io.save_inference_model(tmp_path, ["ids"], [rows], start())
    store("table", np.arange(10).reshape(5, 2))
    io.save_params(None, tmp_path)
    with fluid.scope_guard(fluid.Scope()):
        program, _, (fetch,) = io.load_inference_model(tmp_path, None)
        assert run(fetch, program, ids=np.int64([4])).tolist() == [[8, 9]]
    store("table", np.zeros((4, 3)))
    io.save_params(None, tmp_path)
    with pytest.raises(FormatError, match=r"table holds float32\[4, 3\]"):
        io.load_inference_model(tmp_path, None)


def selected_rows(ids, height, values):
    """A SelectedRows stream of one float32 column."""
    description = bytes([8, 5, 16, len(ids), 16, 1])
    head = struct.pack(f"<IQ{len(ids)}qqIi", 0, len(ids), *ids, height, 0, len(description))
    return head + description + np.float32(values).tobytes()


@pytest.mark.parametrize("restore", [io.load_persistables, load, lambda _, path: via_state(path)])
def test_selected_rows_load_as_their_table_and_are_saved_as_selected_rows(restore, tmp_path):
    kind, block = core.VarDesc.VarType.SELECTED_ROWS, fluid.default_main_program().global_block()
    block.create_var(name="rows", shape=[4, 1], dtype="float32", type=kind, persistable=True)
    (tmp_path / "rows").write_bytes(selected_rows([3, 0, 3], 4, [1, 20, 300]))
    restore(start(), tmp_path)
    assert stored("rows").tolist() == [[20], [0], [0], [301]]
    io.save_persistables(None, tmp_path)
    assert (tmp_path / "rows").read_bytes() == selected_rows(range(4), 4, [20, 0, 0, 301])
