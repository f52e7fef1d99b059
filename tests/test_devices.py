"""What only a device can get wrong, on the stand-ins of `simulated_gpu`."""

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import paddle.v2 as v2
from cases import sample
from cluster.job_script import alone, batch, dense, fresh, sparse, state
from paddle.fluid import layers
from refluid.runtime import places, settings
from v2_checks import costs, integers, random_parameters, train


def looping():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    rnn, rows = layers.DynamicRNN(), layers.embedding(words, [50, 5])
    with rnn.block():
        row, hidden = rnn.step_input(rows), rnn.memory(shape=[4])
        new = layers.fc([row, hidden], 4, act="tanh")
        rnn.update_memory(hidden, new)
        rnn.output(new)
    guess = layers.fc(layers.sequence_pool(rnn(), "max"), 1)
    loss = layers.mean(layers.square_error_cost(guess, fluid.data("y", [None, 1])))
    return loss, fluid.optimizer.Adam(0.05)


def started_on_the_cpu(model, executor):
    loss, optimizer = model()
    optimizer.minimize(loss)
    executor.run(fluid.default_startup_program())
    return loss


def assert_state(expected):
    for name, values in state().items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("model", [dense, sparse, looping])
def test_a_training_step_matches_the_cpu_and_never_waits(model, simulated_gpus):
    expected = alone(model, [[0]] * 3)
    with fresh(seed=1) as on_cpu, settings.changed(cuda_graphs=False):
        started_on_the_cpu(model, on_cpu)
        for step in range(3):
            simulated_gpus.clear()
            fluid.Executor(fluid.CUDAPlace(0)).run(feed=batch(model, step, [0]))
        assert simulated_gpus == []
        assert not fluid.global_scope().find_var("fc_0.w_0").get_tensor().value.rows.is_cpu
        assert_state(expected)


@pytest.mark.parametrize("model", [dense, sparse])
def test_two_gpus_match_one_cpu(model, simulated_gpus):
    expected = alone(model, [[0, 1]] * 3)
    with fresh(seed=1) as on_cpu:
        loss = started_on_the_cpu(model, on_cpu)
        program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name)
        for step in range(3):
            (losses,) = fluid.Executor(fluid.CUDAPlace(0)).run(
                program, batch(model, step, [0, 1]), [loss]
            )
        assert losses.shape == (2,)
        assert_state(expected)


def test_a_model_saved_on_a_gpu_is_served_on_either(simulated_gpus, tmp_path):
    x, executor = sample(2, 3), fluid.Executor(fluid.CUDAPlace(1))
    y = layers.fc(fluid.data("x", [None, 3]), 2)
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], executor)
    on_cpu, on_gpu = (fluid.core.AnalysisConfig(str(tmp_path)) for _ in range(2))
    on_gpu.enable_use_gpu(100, 0)
    for predictor in map(fluid.core.create_paddle_predictor, (on_cpu, on_gpu)):
        (served,) = predictor.run([fluid.core.PaddleTensor(x)])
        np.testing.assert_allclose(served.as_ndarray(), x @ state()["fc_0.w_0"], rtol=1e-5)


def test_v2_trains_alike_with_use_gpu(simulated_gpus):
    states = v2.networks.simple_lstm(v2.layer.embedding(integers("words", 5, 1), 4), 4)
    guess = v2.layer.fc(v2.layer.last_seq(states), 2, v2.activation.Softmax())
    cost, batches = v2.layer.classification_cost(guess, integers("y", 2)), [[([1, 2], 0), ([4], 1)]]
    found = []
    for use_gpu in (True, False):
        v2.init(use_gpu=use_gpu)
        rule = v2.optimizer.Adam(learning_rate=0.1)
        found.append(costs(train(cost, random_parameters(cost)[0], batches, rule, passes=3)[1]))
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_a_place_switches_tf32_off_once(simulated_gpus, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "allow_tf32", True)
    places._keep_float32.cache_clear()
    fluid.CUDAPlace(0)
    precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    assert "tf32" not in (*precisions, torch.backends.cuda.matmul.fp32_precision)
    cudnn.allow_tf32 = True
    fluid.CUDAPlace(1)
    assert cudnn.conv.fp32_precision == "tf32"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_says_so():
    with pytest.raises(fluid.core.EnforceNotMet, match="PyTorch sees 0 GPUs"):
        fluid.CUDAPlace(0)
