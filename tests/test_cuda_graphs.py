"""Runs whose shapes repeat are replayed, and give what the plain runs give."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import simulated_gpu
import simulated_graphs
from cluster.job_script import fresh, state
from paddle.fluid import layers
from refluid.ops import REGISTRY
from refluid.runtime import settings
from refluid.runtime.device import runner

pytestmark = pytest.mark.filterwarnings("error:this program runs without a CUDA graph")


def batch(step, rows=6):
    rng = np.random.default_rng(step)
    ids, labels = rng.integers(0, 3, (2, rows, 1))
    return {"x": rng.normal(size=(rows, 4)).astype("float32"), "ids": ids, "labels": labels}


def classifier():
    ids, labels = (fluid.data(name, [None, 1], "int64") for name in ("ids", "labels"))
    x = layers.fc(fluid.data("x", [None, 4]), 5, bias_attr=False)
    x = layers.batch_norm(x + layers.embedding(ids, [3, 5], is_sparse=True), act="relu")
    logits = layers.fc(layers.dropout(x, 0.3), 3, param_attr=fluid.ParamAttr(learning_rate=0.5))
    return layers.mean(layers.softmax_with_cross_entropy(logits, labels))


def started():
    executor = fluid.Executor(fluid.CUDAPlace(0))
    executor.run(fluid.default_startup_program())
    return executor


def assert_same_without_graphs(script, replays, least):
    outcomes = []
    for cuda_graphs in (False, True):
        assert not replays
        with fresh(seed=1), settings.changed(cuda_graphs=cuda_graphs):
            torch.manual_seed(0)
            outcomes.append((script(), state()))
    assert len(replays) >= least
    (plain, plain_state), (replayed, replayed_state) = outcomes
    np.testing.assert_allclose(replayed, plain, rtol=1e-4, atol=1e-6)
    for name, values in plain_state.items():
        np.testing.assert_allclose(replayed_state[name], values, 1e-4, 1e-6, err_msg=name)


def set_variable(name, values):
    fluid.global_scope().find_var(name).get_tensor().set(values, fluid.CUDAPlace(0))


def test_random_numbers_schedules_statistics_and_powers_stay_live(replays):
    def script():
        loss, clip = classifier(), fluid.clip.GradientClipByGlobalNorm(0.5)
        rate = layers.noam_decay(4, 5)
        fluid.optimizer.Adam(rate, grad_clip=clip).minimize(loss)
        executor = started()
        return [executor.run(feed=batch(step), fetch_list=[loss, rate]) for step in range(8)]

    assert_same_without_graphs(script, replays, least=5)


@pytest.mark.parametrize("every", [1, 7])
def test_what_the_user_sets_stays_live(every, replays):
    def script():
        loss, rate = classifier(), layers.create_global_var([1], 0.1, "float32", True, name="rate")
        fluid.optimizer.Momentum(rate, 0.9).minimize(loss)
        executor, losses = started(), []
        for step in range(26):
            if step % every == 0:
                set_variable("rate", np.float32([0.1 / (1 + step)]))
                set_variable("fc_0.w_0", np.random.default_rng(step).random((4, 5), "float32"))
            losses += executor.run(feed=batch(step), fetch_list=[loss])
        return losses

    assert_same_without_graphs(script, replays, least=5)


def test_a_test_program_sees_the_training_between_its_runs(replays):
    def script():
        loss = classifier()
        test_program = fluid.default_main_program().clone(for_test=True)
        fluid.optimizer.SGD(0.1).minimize(loss)
        executor, losses = started(), []
        for step in range(22):
            executor.run(feed=batch(step))
            losses += executor.run(test_program, batch(0), [loss])
        return losses

    assert_same_without_graphs(script, replays, least=20)
    assert len(set(replays)) >= 2


def test_each_scope_keeps_its_own_weights(replays):
    def script():
        loss = classifier()
        fluid.optimizer.SGD(0.1).minimize(loss)
        executor, scopes = started(), [fluid.global_scope(), fluid.Scope()]
        executor.run(fluid.default_startup_program(), scope=scopes[1])
        return [executor.run(None, batch(n), [loss], scope=scopes[n % 2]) for n in range(22)]

    assert_same_without_graphs(script, replays, least=3)


def test_each_lod_has_its_own_graph_with_what_it_uploaded(replays):
    x = fluid.data("x", [None, 1], lod_level=1)
    total = layers.sequence_pool(x, "last") + layers.assign(np.float32([[10], [20]]))
    executor, outputs = started(), []
    for step in range(12):
        first = 1 + step % 2
        rows = np.float32([[1], [2], [3]]) * step
        feed = {"x": fluid.create_lod_tensor(rows, [[first, 3 - first]], fluid.CPUPlace())}
        same, found = executor.run(feed=feed, fetch_list=[x, total], return_numpy=False)
        assert same.lod() == [[0, first, 3]]
        outputs.append((found, [[10 + first * step], [20 + 3 * step]]))
    for found, expected in outputs:
        np.testing.assert_equal(np.array(found), expected)
    assert len(replays) == 6 and len(set(replays)) == 2


def test_the_cache_is_bounded(simulated_gpus, monkeypatch):
    monkeypatch.setattr(runner, "GRAPHS_A_PLAN", 2)
    y, executor = layers.tanh(fluid.data("x", [None, 4])), started()
    others = set(simulated_graphs.alive)
    for rows in range(1, 6):
        for _ in range(20):
            executor.run(feed={"x": batch(0, rows)["x"]}, fetch_list=[y])
    assert simulated_gpu.calls.count("graph") > 40
    assert len(set(simulated_graphs.alive) - others) == 2


def test_threads_share_a_predictor(replays, tmp_path):
    y = layers.fc(fluid.data("x", [None, 4]), 2, act="tanh")
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], started())
    config, weight = fluid.core.AnalysisConfig(str(tmp_path)), state()["fc_0.w_0"]
    config.enable_use_gpu(100, 0)
    predictor, together = fluid.core.create_paddle_predictor(config), threading.Barrier(3)
    simulated = fluid.CUDAPlace(0).device.type == "meta"

    def serve(thread):
        inputs = [batch(100 * thread + step, 1 + thread % 2)["x"] for step in range(15)]
        with simulated_gpu.in_this_thread() if simulated else nullcontext():
            together.wait()
            outputs = [predictor.run([fluid.core.PaddleTensor(x)])[0] for x in inputs]
            for x, output in zip(inputs, outputs):
                np.testing.assert_allclose(output.as_ndarray(), np.tanh(x @ weight), atol=1e-5)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(3)))
    assert len(replays) > 30  # Threads that start together may each compile a plan.


def _branch_on_data(x):
    return layers.cond(layers.reduce_sum(x) > 0, lambda: x * 2, lambda: x * 3)


def _fed_size(x):
    return layers.reduce_sum(layers.topk(x, fluid.data("k", [1], "int32"))[0])


def _drawn_on_the_host(x):
    return layers.nce(x, fluid.data("labels", [None, 1], "int64"), 9, num_neg_samples=1)


@pytest.mark.parametrize("model", [_branch_on_data, _fed_size, _drawn_on_the_host])
def test_what_the_host_decides_is_not_captured(model, replays, caplog):
    def script():
        y, executor = layers.mean(model(fluid.data("x", [None, 4]))), started()
        feeds = [batch(step) | {"k": np.int32([1 + step // 5])} for step in range(8)]
        names = fluid.default_main_program().global_block().vars
        feeds = [{name: value for name, value in feed.items() if name in names} for feed in feeds]
        return [executor.run(feed=feed, fetch_list=[y]) for feed in feeds]

    with caplog.at_level(logging.INFO, "refluid.cuda_graphs"):
        assert_same_without_graphs(script, replays, least=0)
    assert not replays and "runs without a CUDA graph" in caplog.text


def training_through(reference, monkeypatch):
    """A script with an operator that runs `reference` in place of cumsum."""
    monkeypatch.setattr(REGISTRY["cumsum"], "reference", reference)

    def script():
        y = layers.cumsum(layers.fc(fluid.data("x", [None, 4]), 2))
        loss = layers.mean(layers.dropout(y, 0.2))
        fluid.optimizer.Adam(0.1).minimize(loss)
        executor = started()
        return [executor.run(None, {"x": batch(step)["x"]}, [loss]) for step in range(7)]

    return script


@pytest.mark.parametrize("fault", ["result", "gradient", "capture"])
def test_a_faulty_graph_gives_way_and_says_so(fault, replays, monkeypatch):
    def reference(x, **attrs):
        if not (simulated_gpu.thread.capture or (x.device.type == "cuda" and _capturing())):
            return x.tanh()
        if fault == "capture":
            raise RuntimeError("not while capturing")
        return x.tanh() * 1.01 if fault == "result" else x + (x.tanh() - x).detach()

    cause = "its capture raised" if fault == "capture" else "its numbers differ"
    with pytest.warns(UserWarning, match=f"without a CUDA graph: {cause}") as said:
        assert_same_without_graphs(training_through(reference, monkeypatch), replays, least=0)
    assert len(said) == 1 and len(replays) == (fault != "capture")


_capturing = torch.cuda.is_current_stream_capturing


def test_the_stand_in_behaves_as_a_capture_does(simulated_gpus):
    x, graph = torch.ones(2, device="meta:0"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        y = x.add_(1) * 3
        graph.capture_end()
        assert x.tolist() == [1, 1] and y.isnan().all()
        graph.replay()
        graph.replay()
        assert y.tolist() == [9, 9]
        for refused in (x.tolist, x.nonzero, lambda: torch.ones(2).to(x.device)):
            other = torch.cuda.CUDAGraph()
            other.capture_begin()
            with pytest.raises(RuntimeError, match="not permitted"):
                refused()
            with pytest.raises(RuntimeError, match="invalidated"):
                other.capture_end()
    x = refused = None
    with pytest.raises(AssertionError, match="freed"):
        graph.replay()
