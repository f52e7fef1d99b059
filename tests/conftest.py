import os

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import simulated_gpu
import simulated_graphs
from refluid.backends.cuda import launch, self_check
from refluid.runtime import places, settings
from refluid.runtime.device import uploads

settings.change(verify=True)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=["cpu", "cuda", "simulated"],
        help="where the tests that take a device run: by default the CPU, and CUDA if there is any",
    )


def pytest_configure(config):
    # Triton reads this once, when it is imported.
    devices = config.getoption("device") or ["cuda"] * torch.cuda.is_available()
    os.environ.setdefault("TRITON_INTERPRET", "0" if "cuda" in devices else "1")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        usual = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        metafunc.parametrize("device", metafunc.config.getoption("device") or usual, indirect=True)


@pytest.fixture
def simulated_gpus(monkeypatch):
    """Makes CUDAPlace(0) and CUDAPlace(1) stand-ins, and gives the list of their waits."""
    monkeypatch.setattr(places, "GPU_TYPE", "meta")
    monkeypatch.setattr(places, "get_cuda_device_count", lambda: 2)
    monkeypatch.setattr(self_check, "has_triton", lambda: False)
    monkeypatch.setattr(uploads, "_upload", simulated_gpu.in_this_thread()(uploads._upload))
    simulated_graphs.install(monkeypatch)
    with simulated_gpu.simulating() as waits:
        yield waits


@pytest.fixture
def simulated_triton(simulated_gpus, monkeypatch):
    """The stand-ins also run the Triton kernels, in its interpreter."""
    if not pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("Triton compiles for a card in this run")

    def run(function, grid, args, options):
        kernel = np.errstate(all="ignore")(function[grid])
        simulated_gpu.launch(f"triton.{function.fn.__name__}", kernel, *args, **options)

    monkeypatch.setattr(self_check, "has_triton", launch.has_triton)
    monkeypatch.setattr(launch, "run", run)


@pytest.fixture
def device(request, monkeypatch):
    """Moves CPUPlace to the device, so that programs which also run on 1.8.5 need no change."""
    if request.param == "simulated":
        request.getfixturevalue("simulated_gpus")
    if request.param != "cpu":
        monkeypatch.setattr(fluid.CPUPlace, "device", fluid.CUDAPlace(0).device)
    return fluid.CPUPlace.device


@pytest.fixture(autouse=True)
def fresh_programs():
    """Each test builds in empty programs, with names counted from 0, and has its own scope."""
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.unique_name.guard(),
        fluid.scope_guard(fluid.Scope()),
    ):
        yield


@pytest.fixture(autouse=True)
def fixed_seed():
    """Initializers draw the same weights on every run, whichever tests came before."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def any_gpu(request):
    """CUDAPlace(0) is the card under `--device cuda`, and otherwise a stand-in."""
    if "cuda" not in (request.config.getoption("device") or ()):
        request.getfixturevalue("simulated_gpus")


@pytest.fixture
def replays(any_gpu, monkeypatch):
    """The graph of each replay."""
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (made.append(id(g)), replay(g)))
    return made
