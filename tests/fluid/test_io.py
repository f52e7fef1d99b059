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
    cell = fluid.global_scope().var("a/b").get_tensor()
    cell.hold(*sequences(np.int16([[1], [2], [3]]), [1, 2]).held)
    io.save_vars(None, tmp_path, vars=[var])
    cell._clear()
    io.load_vars(None, tmp_path, vars=[var])
    assert (cell.lod(), np.array(cell).dtype) == ([[0, 1, 3]], np.int16)
