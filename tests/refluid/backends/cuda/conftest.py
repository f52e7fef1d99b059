"""The CUDA kernels run on a card if there is one, and otherwise in Triton's interpreter."""

import inspect
from dataclasses import replace
from operator import attrgetter

import pytest
import torch

import triton_checks
from kernel_oracle import Draw
from refluid.backends.cuda import launch, self_check
from refluid.core.dispatch import reference_mode
from refluid.core.primitive import REGISTRY

_checked = set()  # The specializations that some self-check has launched.
_verdicts = {}  # Those of these tests, as others check without being watched.


class Gpu:
    """Where the kernels run, and the specialization of each launch outside the self-checks."""

    def __init__(self, device):
        self.device = torch.device(device)
        self.launches = []

    def assert_matches_reference(self, function, *tensors, tolerance=2e-5, launches=True):
        """Values and gradients equal the reference's in float64. `function` returns a list."""

        def results(move, taped):
            given = [t if t is None else move(t) for t in tensors]
            floating = [t for t in given if t is not None and t.is_floating_point()]
            leaves = [t.requires_grad_(taped) for t in floating]
            outputs, draw = list(function(*given)), Draw(1)
            if roots := [each for each in outputs if each.requires_grad]:
                grads = [draw.layout(draw.tensor(*each.shape).to(each)) for each in roots]
                outputs += torch.autograd.grad(roots, leaves, grads, materialize_grads=True)
            return [each.detach().cpu() for each in outputs]

        def narrow(tensor):
            tensor = tensor.to(self.device, copy=True)
            return draw.layout(tensor).detach() if tensor.is_floating_point() else tensor

        with reference_mode():
            expected = results(lambda t: t.double() if t.is_floating_point() else t, True)
        draw, before = Draw(2), len(self.launches)
        actual = results(narrow, True)
        if launches and all(t.numel() for t in expected):
            assert len(self.launches) > before, "no kernel ran"
        for got, wanted in zip(actual, expected, strict=True):
            scale = wanted.double().nan_to_num(0, 0, 0).abs().max() if wanted.numel() else 0
            atol = tolerance * max(1.0, float(scale))
            torch.testing.assert_close(
                got.double(), wanted.double(), rtol=0, atol=atol, equal_nan=True
            )

    def assert_compiles(self):
        """What this test has launched compiles for sm_80 and sm_90."""
        triton_checks.assert_compiles(set(self.launches))


@pytest.fixture
def gpu(monkeypatch, recwarn):
    """A failed self-check fails the test, as does a launch that no self-check has covered."""
    triton = pytest.importorskip("triton")
    interpreted = triton.knobs.runtime.interpret
    gpu, checking = Gpu("cpu" if interpreted else "cuda"), []
    run, compare = launch.run, self_check._compare

    def watched_run(function, grid, args, options):
        specialization = triton_checks.specialization(function, args, options)
        if checking:
            _checked.add(specialization)
        else:
            assert specialization in _checked, f"no self-check launched {specialization}"
            gpu.launches.append(specialization)
        if not interpreted:
            return run(function, grid, args, options)
        with triton_checks.watching([each for each in args if isinstance(each, torch.Tensor)]):
            return run(function, grid, args, options)

    def watched_compare(*args):
        checking.append(True)
        try:
            compare(*args)
        finally:
            checking.pop()

    monkeypatch.setattr(self_check, "verdicts", _verdicts)
    monkeypatch.setattr(launch, "run", watched_run)
    monkeypatch.setattr(self_check, "_compare", watched_compare)
    if interpreted:
        _give_host_tensors_to_the_cuda_kernels(monkeypatch)
    # In this mode torch fills new memory with NaN, which shows what a kernel leaves unwritten.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    yield gpu
    torch._C._set_deterministic_algorithms(False)
    for case in [case for case, verdict in self_check.verdicts.items() if not verdict]:
        del self_check.verdicts[case]
    assert [str(each.message) for each in recwarn if "its check" in str(each.message)] == []


def _give_host_tensors_to_the_cuda_kernels(monkeypatch):
    def backend(kernel):
        return inspect.unwrap(kernel.function).__module__.split(".")[2:3]

    for op in REGISTRY.values():
        kernels = [
            replace(each, on_device=attrgetter("is_cpu")) if backend(each) == ["cuda"] else each
            for each in op.kernels
            if backend(each) != ["cpu"]
        ]
        if kernels != op.kernels:
            monkeypatch.setattr(op, "kernels", kernels)
