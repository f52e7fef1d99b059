"""Each kernel against its reference, on data that random draws never hold."""

import math
from itertools import product

import pytest
import torch

from kernel_calls import Gru, Lstm, adagrad, adam, gru_layer, lstm_layer, momentum, sgd
from kernel_oracle import Draw
from refluid.backends.cpu import normalization, pointwise, training_conv
from refluid.core.dispatch import reference_mode
from refluid.errors import Unsupported
from refluid.ir import Level
from refluid.ops.detection.greedy_nms import nms
from refluid.ops.losses.crf_paths import crf_loss, viterbi
from refluid.ops.math.activations import tanh
from refluid.ops.math.linear import linear
from refluid.ops.math.named_activations import ACTIVATIONS
from refluid.ops.nn.softmax import softmax_loss
from refluid.ops.sequence.attention import segment_scores, segment_weighted_sum
from refluid.ops.sequence.segments import segment_pool, segment_softmax
from refluid.ops.sequence.windows import window_maxima
from refluid.ops.state.storage import prepack
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import ConvParams, batch_norm_train, convolve, to_channels_last
from refluid.ops.vision.normalization import group_norm, instance_norm


@pytest.fixture(autouse=True)
def _no_thresholds(monkeypatch):
    monkeypatch.setattr(training_conv, "_WINOGRAD_TILES", 1)
    monkeypatch.setattr(normalization, "_SMALLEST", 0)
    monkeypatch.setattr(pointwise, "_FEWEST_VALUES", 1)


def _with_one(value):
    def fill(x):
        x.view(-1)[x.numel() // 2] = value
        return x

    return fill


FILLS = {
    "zero": torch.zeros_like,
    "constant": lambda x: torch.full_like(x, 0.75),
    "huge": lambda x: x * 1e15,
    "offset": lambda x: x + 100,
    "nan": _with_one(math.nan),
    "inf": _with_one(math.inf),
    "-inf": _with_one(-math.inf),
    "empty": lambda x: x[:0],
}
EPILOGUES = {"relu": Epilogue(0.0), "leaky": Epilogue(0.2), "relu6": Epilogue(0.0, 6.0)}


def level_of(x):
    return Level.from_lengths([5, 0, 1, 6] if len(x) else [0, 0])


def labels_of(x):
    return torch.arange(len(x)) % 5


def convolved(window, groups, epilogue, packed, with_residual=False):
    def run(x, weight, bias):
        params = ConvParams((window // 2,) * 2, (1, 1), (1, 1), groups)
        residual = torch.ones_like(x) if with_residual else None
        if packed:
            x, weight, bias = x.detach(), prepack(weight.detach()), bias.detach()
        return convolve(x, weight, bias, residual, params=params, epilogue=epilogue)

    return run, (2, 32, 5, 6), (32, 32 // groups, window, window), (32,)


def normalized(x, scale, bias, epilogue=IDENTITY, residual=None):
    running = torch.zeros_like(bias), torch.ones_like(bias)
    x = to_channels_last(x)
    return batch_norm_train(
        x, residual, scale, bias, *running, momentum=0.9, epsilon=1e-5, epilogue=epilogue
    )[0]


def stepped(update, moments, **options):
    def run(grad, param):
        state = [param.detach().clone(), *(torch.zeros_like(param) for _ in range(moments))]
        state = [each[: len(grad)] for each in state]
        powers = [[torch.tensor([0.9])], [torch.tensor([0.999])]] if moments == 2 else []
        first, *rest = ([each] for each in state)
        update(first, [grad.detach()], [torch.tensor([0.1])], *rest, *powers, **options)
        return torch.stack(state)

    return run, (12, 19), (12, 19)


# A function, and the shapes of its arguments. The first argument gets the unusual data.
KERNELS = {
    "tanh": (tanh, (12, 19)),
    **{
        f"linear {name}": (
            lambda *a, name=name: linear(*a, activation=name),
            (12, 19),
            (19, 21),
            (21,),
        )
        for name in ACTIVATIONS
    },
    "softmax loss": (lambda x: softmax_loss(x, labels_of(x), ignore_index=3), (12, 19)),
    "gru": (lambda x, w: gru_layer(x, [Gru(w)], level_of(x)), (12, 15), (5, 15)),
    "lstm": (lambda x, w: lstm_layer(x, [Lstm(w)], level_of(x))[0], (12, 20), (5, 20)),
    **{
        f"pool {kind}": (lambda x, kind=kind: segment_pool(x, level_of(x), kind), (12, 19))
        for kind in ("SUM", "MAX")
    },
    "scores": (
        lambda x, q, v: segment_scores(x, q[: level_of(x).count], v, level=level_of(x)),
        *[(12, 19), (4, 19), (19, 1)],
    ),
    "segment softmax": (lambda x: segment_softmax(x, level=level_of(x)), (12, 1)),
    "weighted sums": (
        lambda x, w: segment_weighted_sum(x, w[: len(x)], level=level_of(x)),
        *[(12, 19), (12, 1)],
    ),
    "window maxima": (
        lambda x, w: window_maxima(x, torch.arange(len(x))[:, None], w, level=level_of(x)),
        *[(12, 19), (19, 7)],
    ),
    "crf": (lambda x, t: crf_loss(x, t, labels_of(x), level=level_of(x)), (12, 5), (7, 5)),
    "nms": (lambda x: nms(x, level=level_of(x), threshold=0.3), (12, 4)),
    "batch norm": (normalized, (3, 19, 4, 4), (19,), (19,)),
    **{
        f"residual {name}": (
            lambda r, x, *a, each=each: normalized(x[: len(r)], *a, each, r),
            *[(3, 19, 4, 4), (3, 19, 4, 4), (19,), (19,)],
        )
        for name, each in EPILOGUES.items()
    },
    **{
        f"packed {window} {groups} {name} {residual}": convolved(
            window, groups, each, True, residual
        )
        for window, groups in [(3, 1), (1, 1), (3, 32)]
        for name, each in EPILOGUES.items()
        for residual in (False, True)
    },
    "winograd": convolved(3, 1, EPILOGUES["relu"], False),
    "sgd": stepped(sgd, 0),
    "momentum": stepped(momentum, 1, mu=0.9),
    "adagrad": stepped(adagrad, 1),
    "adam": stepped(adam, 2),
}


def _results(name, fill):
    """The value, then the gradients."""
    draw, (function, first, *rest) = Draw(0), KERNELS[name]
    leaves = [FILLS[fill](draw.tensor(*first)), *(draw.tensor(*each, scale=0.3) for each in rest)]
    out = function(*(each.requires_grad_() for each in leaves))
    if not out.requires_grad:
        return [out.float()]
    return [out, *torch.autograd.grad(out, leaves, draw.tensor(*out.shape), materialize_grads=True)]


# Here the reference is no oracle. Its matmuls round equal rows differently, which breaks ties, and
# its gradient multiplies the rows that lost by zero. An infinite emission has no likelihood.
UNDEFINED = {("crf", "inf"), *product(["window maxima"], ["constant", "inf", "-inf"])}


@pytest.mark.parametrize(("name", "fill"), sorted(set(product(KERNELS, FILLS)) - UNDEFINED))
def test_a_kernel_matches_its_reference(name, fill):
    with reference_mode():
        expected = _results(name, fill)
    for got, wanted in zip(_results(name, fill), expected, strict=True):
        finite = wanted[wanted.isfinite()].abs()
        scale = max(1.0, finite.max().item()) if finite.numel() else 1.0
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * scale, equal_nan=True)


@pytest.mark.parametrize("fill", FILLS)
def test_viterbi_matches_its_reference_and_gives_tags_even_for_nan(fill):
    draw = Draw(0)
    emission, transition = FILLS[fill](draw.tensor(12, 5)), draw.tensor(7, 5).round()
    path = viterbi(emission, transition, level=level_of(emission))
    assert set(path.flatten().tolist()) <= set(range(5))
    if fill != "nan":
        with reference_mode():
            assert torch.equal(path, viterbi(emission, transition, level=level_of(emission)))


def test_an_infinite_emission_spoils_its_own_sequence_only():
    assert _results("crf", "inf")[0].isfinite().flatten().tolist() == [True, True, True, False]


def test_the_first_of_tied_windows_gets_the_gradient():
    grad = _results("window maxima", "constant")[1]
    assert grad.any(1).nonzero().flatten().tolist() == [0, 5, 6]


def test_a_saturated_sigmoid_is_exactly_zero_or_one():
    x = torch.tensor([[-math.inf], [-200.0], [200.0], [math.inf]])
    out = linear(x, torch.ones(1, 2), None, activation="sigmoid")
    assert out.max(1).values.tolist() == pytest.approx([0, 0, 1, 1], abs=1e-38)


NORMS = {
    "instance": (lambda x, *a: instance_norm(x, *a), (2, 8, -1)),
    "group": (lambda x, *a: group_norm(x, *a, groups=2), (2, 2, -1)),
    "batch": (normalized, None),
}


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("offset", "spread"), [(2500.3, 1.0), (2500.3, 0.0), (1e30, 0.0)])
@pytest.mark.parametrize("name", NORMS)
def test_a_large_offset_does_not_spoil_a_normalization(name, offset, spread, layout):
    draw, (function, groups) = Draw(0), NORMS[name]
    x = (draw.tensor(2, 8, 64, 64) * spread + offset).contiguous(memory_format=layout)
    narrow, wide, grad = (
        x.requires_grad_(),
        x.detach().double().requires_grad_(),
        draw.tensor(*x.shape),
    )
    rows, axes = (wide.reshape(groups), 2) if groups else (wide, (0, 2, 3))
    variance, mean = torch.var_mean(rows, axes, correction=0, keepdim=True)
    wanted = ((rows - mean) / (variance + 1e-5).sqrt()).reshape(x.shape)
    got = function(narrow, torch.ones(8), torch.zeros(8))
    torch.testing.assert_close(got.double(), wanted, rtol=0, atol=2e-3)
    grads = torch.autograd.grad([got, wanted], [narrow, wide], [grad, grad.double()])
    torch.testing.assert_close(grads[0].double(), grads[1], rtol=1e-3, atol=2e-3)


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    x = torch.ones(12, 1, requires_grad=True)
    out = segment_softmax(x, level=level_of(x))
    with pytest.raises(Unsupported, match="second derivatives"):
        torch.autograd.grad(out.sum(), x, create_graph=True)
