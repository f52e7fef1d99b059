import threading

import pytest
import torch
from torch import Tensor

import refluid
from kernel_oracle import Draw
from refluid.core import primitive
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.ir import Level
from refluid.ops.math.activations import tanh
from refluid.ops.sequence.segments import segment_sum

ONE = torch.ones(1)
USUAL = [ONE, Ragged(ONE), [ONE, SparseRows(ONE.long(), ONE, 2)], ONE.long()]


@pytest.fixture
def probe(monkeypatch):
    """An operator that says who ran it."""
    monkeypatch.setattr(primitive, "REGISTRY", {})

    @primitive.operator("X, Rows, Grads, Label -> Out", internal=True)
    def probe(
        x: Tensor | None,
        rows: Ragged,
        grads: list[Tensor | SparseRows],
        label: Tensor,
        *,
        n: int = 1,
    ) -> str:
        return "reference"

    @probe.kernel("cpu", torch.float32, when=lambda *_, n: n > 0, exempt=["Label"])
    def _kernel(*_, n):
        return "kernel" if n < 5 else NotImplemented

    return probe


@pytest.mark.parametrize("other", [ONE.double(), ONE.to("meta")])
def test_a_kernel_gets_only_its_own_device_and_dtype(probe, other):
    assert probe(*USUAL) == probe(None, *USUAL[1:3], other) == "kernel"
    sparse = SparseRows(ONE.long(), other, 2)
    for index, value in (0, other), (1, Ragged(other)), (2, [ONE, other]), (2, [sparse]):
        assert probe(*USUAL[:index], value, *USUAL[index + 1 :]) == "reference"


def test_a_kernel_may_decline_before_or_when_it_runs(probe):
    assert [probe(*USUAL, n=n) for n in (0, 1, 5)] == ["reference", "kernel", "reference"]


def test_no_kernel_runs_under_autocast_or_a_transform(probe):
    with torch.autocast("cpu"):
        seen = [probe(*USUAL)]
    torch.vmap(lambda x: seen.append(probe(*USUAL)) or x)(ONE)
    assert seen == ["reference"] * 2


def test_the_reference_mode_nests_and_holds_for_one_thread(probe):
    seen = []
    with refluid.reference_mode():
        with refluid.reference_mode():
            pass
        other = threading.Thread(target=lambda: seen.append(probe(*USUAL)))
        other.start()
        other.join()
        seen.append(probe(*USUAL))
    assert [*seen, probe(*USUAL)] == ["kernel", "reference", "kernel"]


VJP_CALLS = {
    tanh: ((200, 90), {}),
    segment_sum: ((6, 19), {"level": Level.from_lengths([0, 4, 2])}),
}


@pytest.mark.parametrize("op", VJP_CALLS, ids=repr)
def test_a_vjp_rule_matches_the_tape_to_second_order(op):
    shape, attrs = VJP_CALLS[op]
    x = Draw(0).tensor(*shape).requires_grad_()

    def derivatives(out):
        (first,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.sin().sum(), x)

    out = op(x, **attrs)
    assert "ByVjp" in out.grad_fn.name()
    expected = derivatives(op.reference(x, **attrs))
    torch.testing.assert_close(derivatives(out), expected, rtol=1e-4, atol=1e-4)
