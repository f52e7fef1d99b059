"""A kernel that is wrong, or cannot be built, gives way to the reference."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import triton_checks
from refluid.backends.cuda import self_check, sequences
from refluid.ir import Level
from refluid.ops.sequence.segments import segment_sum

LEVEL = Level.from_lengths([2, 0, 1])


@pytest.fixture(autouse=True)
def _nothing_is_checked_yet(gpu, monkeypatch):
    monkeypatch.setattr(self_check, "verdicts", {})


def assert_right(device, width=2, call=lambda function, rows: function(rows)):
    rows = torch.ones(3, width, device=device, requires_grad=True)
    sums = call(lambda x: segment_sum(x * x, level=LEVEL), rows)
    (grad,) = torch.autograd.grad(sums.sum(), rows)
    assert sums.tolist() == [[2] * width, [0] * width, [1] * width]
    assert grad.tolist() == [[2] * width] * 3


def one_number_off(kernel):
    def launch(grid, source, offsets, out, *args, **constants):
        kernel(grid, source, offsets, out, *args, **constants)
        out[-1, -1] += 0.01

    return launch


def unbuilt(kernel):
    def launch(*args, **constants):
        raise RuntimeError("ptxas failed")

    return launch


@pytest.mark.parametrize("name", ["_POOL", "_UNPOOL"], ids=["forward", "backward"])
@pytest.mark.parametrize(("fault", "cause"), [(one_number_off, "not close"), (unbuilt, "ptxas")])
def test_a_broken_kernel_gives_way_and_says_so_once(gpu, monkeypatch, name, fault, cause):
    monkeypatch.setattr(sequences, name, fault(getattr(sequences, name)))
    with pytest.warns(UserWarning, match=f"segment_sum failed its check.*{cause}") as said:
        for width in 2, 2, 40:
            assert_right(gpu.device, width)
    assert len([each for each in said if "its check" in str(each.message)]) == 1
    assert gpu.launches == []


def test_each_specialization_is_checked_once(gpu):
    for width, checks in (2, 1), (3, 1), (40, 2), (2, 2):
        assert_right(gpu.device, width)
        assert list(self_check.verdicts.values()) == [True] * checks
    assert len(gpu.launches) == 8


def test_a_check_does_not_disturb_recomputation_or_random_numbers(gpu):
    state = torch.get_rng_state()
    assert_right(gpu.device, call=lambda f, x: checkpoint(f, x, use_reentrant=False))
    assert gpu.launches and torch.equal(state, torch.get_rng_state())


def test_a_check_runs_in_inference_mode(gpu):
    with torch.inference_mode():
        assert segment_sum(torch.ones(3, 1, device=gpu.device), level=LEVEL).sum() == 3
    assert gpu.launches


def test_without_triton_the_references_run(gpu, monkeypatch):
    monkeypatch.setattr(self_check, "has_triton", lambda: False)
    assert_right(gpu.device)
    assert (gpu.launches, self_check.verdicts) == ([], {})


def test_fluid_does_not_import_triton():
    code = "import sys, paddle.fluid, refluid.backends.cuda; assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("accesses", "fault"),
    [
        ("store barrier load barrier store", None),
        ("load next_program load", None),
        ("store load", "races"),
        ("load store", "races"),
        ("store barrier next_program load", "races"),
        ("load next_program load barrier store", "races"),
        ("store next_program store", "race"),
    ],
)
def test_the_interpreter_is_watched_for_races(accesses, fault):
    tensor = torch.zeros(2)
    memory = triton_checks.Memory([tensor])
    mask = SimpleNamespace(data=True)

    def play(offset):
        memory.next_program()
        pointers = SimpleNamespace(data=np.array([tensor.data_ptr() + offset]))
        for name in accesses.split():
            getattr(memory, name)(*(pointers, mask) * (name in ("load", "store")))

    with pytest.raises(AssertionError, match="out of bounds"):
        play(8)
    if fault:
        with pytest.raises(AssertionError, match=fault):
            play(4)
    else:
        play(4)
