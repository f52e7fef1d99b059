"""The expected numbers are from Fluid 1.8.5."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import core, layers
from paddle.fluid.contrib.slim import quantization as slim
from paddle.fluid.framework import IrGraph
from running import PLACE, run, start, store, stored

RANDOM = np.random.RandomState(0)
IMAGES, LABELS = RANDOM.randn(6, 8, 3, 8, 8).astype("float32"), RANDOM.randint(0, 3, (6, 8, 1))


@pytest.fixture(autouse=True)
def one_thread():
    """Summing in another order can move a value across a level, and so change every later step."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def classifier():
    """Returns the test program, the scores and the loss."""
    fluid.default_startup_program().random_seed = 1
    x, y = fluid.data("x", [None, 3, 8, 8]), fluid.data("y", [None, 1], "int64")
    x = layers.batch_norm(layers.conv2d(x, 4, 3, padding=1, bias_attr=False), act="relu")
    x = layers.pool2d(x + layers.conv2d(x, 4, 3, padding=1, groups=4, use_cudnn=False), 2, "avg", 2)
    with fluid.name_scope("skip_quant"):
        x = layers.fc(x, 8, act="tanh")
    scores = layers.fc(x, 3, act="softmax")
    loss = layers.mean(layers.cross_entropy(scores, y))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Momentum(0.05, 0.9).minimize(loss)
    return test, scores, loss


def graph_of(program=None, for_test=False):
    return IrGraph(core.Graph((program or fluid.default_main_program()).desc), for_test)


def last_loss(program, loss):
    return [run(loss.name, program, x=x, y=y) for x, y in zip(IMAGES, LABELS)][-1].item()


def save(folder, program, scores):
    fluid.io.save_inference_model(folder, ["x"], [scores], fluid.Executor(PLACE), program)
    return folder


def assert_predicts(folder, wanted):
    with fluid.scope_guard(fluid.Scope()):
        program, _, (scores,) = fluid.io.load_inference_model(folder, fluid.Executor(PLACE))
        np.testing.assert_allclose(run(scores, program, x=IMAGES[0])[0], wanted, atol=5e-5)
    return program


@pytest.mark.parametrize(
    "activations, weights, final_loss, threshold, predicted",
    [
        ("abs_max", "abs_max", 1.138113, 4.67078, [0.1430896, 0.3039346, 0.5529757]),
        ("range_abs_max", "abs_max", 1.140174, 4.663672, [0.1456686, 0.3012425, 0.5530889]),
        (
            "moving_average_abs_max",
            "channel_wise_abs_max",
            1.14595,
            4.66504,
            [0.142735, 0.3095857, 0.5476792],
        ),
        (
            "moving_average_abs_max",
            "moving_average_abs_max",
            1.145607,
            4.668979,
            [0.1449696, 0.3166464, 0.538384],
        ),
    ],
)
def test_training_and_freezing(tmp_path, activations, weights, final_loss, threshold, predicted):
    test, scores, loss = classifier()
    start()
    scope, main, test = fluid.global_scope(), graph_of(), graph_of(test, for_test=True)
    for graph in main, test:
        slim.QuantizationTransformPass(scope, PLACE, 8, 8, activations, weights, 3).apply(graph)
        slim.AddQuantDequantPass(scope, PLACE).apply(graph)
    slim.OutScaleForTrainingPass(scope, PLACE).apply(main)
    assert last_loss(fluid.CompiledProgram(main.graph), loss) == pytest.approx(final_loss, abs=5e-5)
    slim.OutScaleForInferencePass(scope).apply(test)
    noted = [op.op() for op in test.all_op_nodes() if op.op().has_attr("out_threshold")]
    assert max(op.attr("out_threshold") for op in noted) == pytest.approx(threshold, rel=1e-4)

    slim.QuantizationFreezePass(scope, PLACE, weight_quantize_type=weights).apply(test)
    assert_predicts(save(tmp_path, test.to_program(), scores), predicted)
    assert np.array_equal(stored("fc_1.w_0"), stored("fc_1.w_0").round())
    assert abs(stored("fc_0.w_0")).max() < 1


@pytest.mark.parametrize(
    "activations, final_loss, predicted",
    [
        ("abs_max", 1.142772, [0.1428969, 0.2965014, 0.5606018]),
        ("range_abs_max", 1.141622, [0.1412591, 0.3014609, 0.55728]),
        ("moving_average_abs_max", 1.139645, [0.1462212, 0.3102127, 0.5435661]),
    ],
)
def test_transpiler(tmp_path, activations, final_loss, predicted):
    _, scores, loss = classifier()
    transpiler = fluid.contrib.QuantizeTranspiler(activation_quantize_type=activations)
    transpiler.training_transpile()
    test = fluid.default_main_program().clone(for_test=True)
    start()
    assert last_loss(None, loss) == pytest.approx(final_loss, abs=5e-5)
    transpiler.freeze_program(test, PLACE)
    assert_predicts(save(tmp_path, test, scores), predicted)
    transpiler.convert_to_int8(test, PLACE)
    np.testing.assert_array_equal(
        stored("fc_1.w_0.int8"), stored("fc_1.w_0").astype("int8"), strict=True
    )
    assert "fc_1.w_0" not in test.global_block().vars


@pytest.fixture
def saved(tmp_path):
    test, scores, _ = classifier()
    start()
    return save(tmp_path / "float", test, scores)


@pytest.mark.parametrize(
    "options, predicted, sum_of_notes",
    [
        ({}, [0.6896641, 0.05848921, 0.2518467], 47.28281),
        ({"is_use_cache_file": True}, [0.6896641, 0.05848921, 0.2518467], 47.28281),
        (
            {"algo": "abs_max", "is_full_quantize": True},
            [0.6983609, 0.06058544, 0.2410537],
            55.00445,
        ),
        ({"algo": "min_max"}, [0.6904855, 0.05872248, 0.2507919], 29.02495),
    ],
)
def test_post_training(tmp_path, saved, options, predicted, sum_of_notes):
    quantizer = slim.PostTrainingQuantization(
        fluid.Executor(PLACE),
        fluid.Scope(),
        saved,
        sample_generator=lambda: zip(IMAGES.reshape(-1, 3, 8, 8)),
        batch_size=8,
        cache_dir=tmp_path / "cache",
        **options,
    )
    quantizer.quantize()
    quantizer.save_quantized_model(tmp_path / "quantized")
    ops = assert_predicts(tmp_path / "quantized", predicted).global_block().ops
    ends = "out_threshold", "out_min", "out_max", ".min", ".max"
    notes = [np.sum(op.attr(name)) for op in ops for name in op.attr_names if name.endswith(ends)]
    assert sum(notes) == pytest.approx(sum_of_notes, rel=1e-4)


@pytest.mark.parametrize(
    "kind, bits, rate, predicted",
    [
        ("abs_max", 8, 0, [0.6937279, 0.05888687, 0.2473853]),
        ("abs_max", 16, 0.1, [0.7045465, 0.0777874, 0.2176661]),
        ("channel_wise_abs_max", 8, 0, [0.6931902, 0.05905185, 0.247758]),
    ],
)
def test_weights_alone(tmp_path, saved, kind, bits, rate, predicted):
    slim.WeightQuantization(saved).quantize_weight_to_int(
        tmp_path, None, None, ["conv2d", "mul"], bits, kind, True, rate
    )
    assert_predicts(tmp_path / "test_model", predicted)
    small, large = (each / "fc_0.w_0" for each in (tmp_path / "quantized_model", saved))
    assert large.stat().st_size - small.stat().st_size == 64 * 8 * (4 - bits // 8)


def product():
    return layers.fc(fluid.data("x", [None, 2]), 1, param_attr="w", bias_attr=False)


X = np.float32([[2, 0.5]])


def test_a_weight_of_zeros_learns_from_the_rounded_input():
    fluid.optimizer.SGD(1.0).minimize(layers.mean(product()))
    start()
    store("w", [[0], [0]])
    program = slim.QuantizationTransformPass(activation_bits=4).apply(graph_of()).to_program()
    run([], program, x=X)
    np.testing.assert_allclose(stored("w"), [[-2], [-4 / 7]], rtol=1e-6)
    (gradient,) = (op for op in program.global_block().ops if op.type == "mul_grad")
    assert gradient.input("X") == ["x.quantized.dequantized"]


def test_a_training_program_in_the_form_of_the_original_learns_through_the_rounding():
    out, block = product().name, fluid.default_main_program().global_block()
    for name in out, "w":
        block.create_var(name=f"{name}@GRAD", shape=block.var(name).shape)
    seed = {"shape": [1, 1], "dtype": 5, "value": 1.0, "op_role": 257}
    block.append_op("fill_constant", {}, {"Out": f"{out}@GRAD"}, seed)
    inputs = {"X": "x", "Y": "w", "Out@GRAD": f"{out}@GRAD"}
    block.append_op("mul_grad", inputs, {"Y@GRAD": "w@GRAD"}, {"op_role": 1})
    start()
    program = slim.QuantizationTransformPass(activation_bits=4).apply(graph_of()).to_program()
    np.testing.assert_allclose(run("w@GRAD", program, x=X), [[2], [4 / 7]], rtol=1e-6)


def test_a_function_of_the_user_is_applied_and_trained():
    def clip(x):
        bound = layers.create_parameter([1], "float32", "bound", default_initializer=one)
        return x - layers.relu(x - bound)

    one, loss = fluid.initializer.Constant(1.0), layers.mean(product())
    fluid.optimizer.SGD(0.0).minimize(loss)
    transform = slim.QuantizationTransformPass(
        fluid.global_scope(),
        PLACE,
        act_preprocess_func=clip,
        weight_quantize_func=lambda weight: weight * 2,
        optimizer_func=lambda: fluid.optimizer.SGD(0.1),
        executor=start(),
    )
    store("w", [[1], [1]])
    program = transform.apply(graph_of()).to_program()
    assert run(loss.name, program, x=X) == pytest.approx(2 * (1 + 64 / 127))
    assert stored("bound") == pytest.approx(0.8)


def test_freezing_leaves_a_weight_for_its_other_readers():
    total = product() + layers.reduce_sum(fluid.default_main_program().global_block().var("w"))
    start()
    store("w", [[1], [-1 / 127]])
    graph = slim.QuantizationTransformPass().apply(graph_of(for_test=True))
    slim.QuantizationFreezePass(fluid.global_scope(), PLACE).apply(graph)
    got = run(total.name, graph.to_program(), x=X)
    assert got == pytest.approx(2 - 64 / 127**2 + 126 / 127)


def test_int8_and_mobile_forms():
    product()
    start()
    store("w", [[1], [-0.25]])
    scope, graph = fluid.global_scope(), graph_of(for_test=True)
    slim.QuantizationTransformPass().apply(graph)
    with pytest.raises(ValueError, match="activation_bits is 4"):
        slim.QuantizationFreezePass(scope, PLACE, activation_bits=4).apply(graph.clone())
    slim.QuantizationFreezePass(scope, PLACE).apply(graph)
    slim.ConvertToInt8Pass(scope, PLACE).apply(graph)
    ops = slim.TransformForMobilePass().apply(graph).to_program().global_block().ops
    assert [op.type for op in ops] == ["quantize", "mul", "dequantize"]
    np.testing.assert_array_equal(stored(*ops[1].input("Y")), np.int8([[127], [-32]]), strict=True)


@pytest.mark.parametrize(
    "options, error",
    [
        ({"weight_quantize_type": "mean"}, ValueError),
        ({"activation_quantize_type": "channel_wise_abs_max"}, AssertionError),
        ({"quantizable_op_type": ["relu"]}, AssertionError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error):
        slim.QuantizationTransformPass(**options)
