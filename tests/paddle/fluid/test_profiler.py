import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
from paddle.fluid import layers, profiler
from paddle.fluid.core import EnforceNotMet
from refluid.runtime import settings
from training_runs import batch, model, outcome, started, using, value_of


def test_the_table_and_the_trace_count_each_operator_and_its_gradient(tmp_path, capsys):
    fluid.optimizer.SGD(0.1).minimize(model()[0])
    executor = started()
    with profiler.profiler("All", "total", tmp_path / "trace"):
        for step in range(4):
            if step == 1:
                profiler.reset_profiler()
            executor.run(feed=batch(step))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    calls = Counter(event["name"] for event in events)
    assert {row[0]: int(row[1]) for row in rows} == calls
    assert calls["tanh"] == calls["tanh_grad"] == calls["lookup_table_grad"] == 3
    totals = [float(row[2]) for row in rows]
    assert totals == sorted(totals, reverse=True)
    assert sum(totals) == pytest.approx(sum(event["dur"] for event in events) / 1e3, abs=0.01)
    assert any("training_runs.py:" in event["args"]["built at"] for event in events)
    assert not settings.options.hooks


def test_an_error_stops_the_profiler_and_a_bad_path_loses_only_the_trace(tmp_path, capsys):
    unwritten = pytest.warns(UserWarning, match="trace was not written")
    with unwritten, pytest.raises(KeyError), profiler.profiler("CPU", None, tmp_path / "a" / "b"):
        raise KeyError
    assert "Profiling Report" in capsys.readouterr().out
    assert not settings.options.hooks


def test_bad_options_are_refused_before_the_work():
    with pytest.raises(ValueError, match="state must be one of"):
        profiler.start_profiler("TPU")
    with pytest.raises(ValueError, match="sorted_key"), profiler.profiler("CPU", "slowest"):
        pytest.fail("the work ran")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_profiler_says_that_it_has_no_gpu():
    with pytest.warns(UserWarning, match="without a GPU"), profiler.cuda_profiler("out", "csv"):
        pass


@pytest.fixture
def checking():
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    yield
    fluid.set_flags({"FLAGS_check_nan_inf": False})
    assert not settings.options.hooks


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (-1.0, r"(?s)operator sqrt: 'sqrt_0.tmp_0' holds NaN.*built at .*test_profiler.py"),
        (0.0, r"@GRAD' holds NaN, from the gradient of the sqrt at .*test_profiler.py"),
    ],
)
def test_the_first_nan_is_named_and_nothing_is_updated(factor, message):
    loss = layers.tanh(layers.sqrt(model()[0] * factor))
    fluid.optimizer.Adam().minimize(loss)
    executor = started()
    before = value_of("w")
    with pytest.raises(EnforceNotMet, match=message):
        executor.run(feed=batch(0), fetch_list=[loss])
    np.testing.assert_equal(value_of("w"), before)


def test_watching_changes_no_result(request, tmp_path):
    run = using(lambda: fluid.optimizer.Adam(layers.piecewise_decay([2], [0.2, 0.1])), sparse=True)
    expected = outcome(run)
    request.getfixturevalue("checking")
    with profiler.profiler("CPU", profile_path=tmp_path / "trace"):
        assert outcome(run) == expected


def test_the_environment_sets_a_flag():
    script = (
        "import paddle.fluid as fluid\n"
        "fluid.Executor().run(fetch_list=[1 / fluid.layers.fill_constant([1], 'float32', 0)])"
    )
    environment = os.environ | {"FLAGS_check_nan_inf": "true"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"operator elementwise_div: 'tmp_1' holds Inf" in done.stderr


def test_a_misspelt_flag_sets_nothing():
    with pytest.raises(ValueError, match="Did you mean 'FLAGS_benchmark'"):
        fluid.set_flags({"FLAGS_check_nan_inf": True, "FLAGS_benchmarks": True})
    assert fluid.get_flags("FLAGS_check_nan_inf") == {"FLAGS_check_nan_inf": False}
