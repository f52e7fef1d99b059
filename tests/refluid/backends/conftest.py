import pytest
import torch

from refluid.backends.cpu import linear, training_conv
from refluid.backends.cpu.jit import launch
from refluid.core.dispatch import reference_mode


@pytest.fixture(autouse=True)
def _small_inputs_take_every_path(monkeypatch):
    """Even a small input runs native code, on an awkward number of threads."""
    monkeypatch.setattr(launch, "_WORK_PER_THREAD", 100)
    monkeypatch.setattr(linear, "_SMALLEST", 0)
    monkeypatch.setattr(linear, "_SMALLEST_ON_TAPE", 0)
    monkeypatch.setattr(training_conv, "_SMALLEST", 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["kernel", "reference"])
def both_paths(request):
    if request.param == "kernel":
        yield
    else:
        with reference_mode():
            yield
