"""Calls of each operator that has a formula, on values at and around every kink."""

import math

import torch

from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Output, View, read, trace
from refluid.core.values import spec_of
from refluid.ir import VarSpec
from refluid.ops import REGISTRY
from refluid.ops.math.pointwise import formula_of, pointwise

_PLAIN = """
    abs brelu elu erf exp gelu hard_sigmoid hard_swish leaky_relu log log1p logsigmoid mish
    reciprocal relu relu6 rsqrt selu sigmoid sign soft_relu softplus softsign sqrt square stanh sum
    swish tanh tanh_shrink thresholded_relu elementwise_add elementwise_sub
    elementwise_mul elementwise_div elementwise_max elementwise_min
    sigmoid_cross_entropy_with_logits
"""
CALLS = [
    *((name, {}) for name in _PLAIN.split()),
    ("activation_grad", {"activation": "tanh"}),
    ("clip", {"min": -1.0, "max": 3.0}),
    ("elu", {"alpha": 0.5}),
    ("gelu", {"approximate": True}),
    ("log_loss", {"epsilon": 1e-4}),
    ("pow", {"factor": 2.0}),
    ("pow", {"factor": 3.0}),
    ("scale", {"scale": 3.0, "bias": 0.5}),
    ("scale", {"scale": 3.0, "bias": 0.5, "bias_after_scale": False}),
    ("sigmoid_cross_entropy_with_logits", {"ignore_index": 3}),
    ("swish", {"beta": 1.5}),
]
_SIZES = [0, 1e-40, 1e-9, 0.3, 1, 2.5, 3, 6, 20, 24, 40, 88.5, 100, 1e4, math.inf]
# A multiple of every vector: at NaN, some of torch's derivatives differ in the values left over.
EDGES = torch.tensor([*_SIZES, *(-each for each in _SIZES), math.nan, 0.7])


def _arguments(op, tensors):
    return [list(tensors)] if op.inputs[0].many else [*tensors, None, None][: len(op.inputs)]


def formula_for(name, attrs, tensors):
    op = REGISTRY[name]
    specs = _arguments(op, [spec_of(each, VarSpec()) for each in tensors])
    return formula_of(op, specs, op.defaults | attrs)


def edge_inputs(name):
    """Every edge with every other, and then ordinary values."""
    op = REGISTRY[name]
    count = 2 if op.inputs[0].many else sum(not slot.optional for slot in op.inputs)
    line = torch.linspace(-12, 12, 2048)
    first = torch.cat([EDGES.repeat(len(EDGES)), line])
    second = torch.cat([EDGES.repeat_interleave(len(EDGES)), line.cos()])
    return [each.requires_grad_() for each in (first, second)[:count]]


def assert_follows_the_reference(name, attrs, evaluate):
    op, inputs = REGISTRY[name], edge_inputs(name)
    formula, positions = formula_for(name, attrs, inputs)
    seed = torch.linspace(0.5, 2, len(inputs[0]))
    with torch.backends.mkldnn.flags(
        enabled=False, allow_tf32=None
    ):  # Its GELU of infinity is NaN.
        expected = op.reference(*_arguments(op, inputs), **attrs)
        (out,) = evaluate(formula, *(inputs[each] for each in positions))
        found = [[each, *torch.autograd.grad(each, inputs, seed)] for each in (out, expected)]
    torch.testing.assert_close(*found, rtol=3e-6, atol=1e-5, equal_nan=True)


def generated(outputs):
    formula, sources = trace(outputs)
    return lambda *inputs: pointwise([inputs[each] for each in sources], [], formula=formula)


def lstm_cell(axis):
    i, j, f, _unread = (read(0, View(parts=4, axis=axis), part) for part in range(4))
    state = read(1) * fn.sigmoid(f + read(2, View(trailing=1))) + fn.sigmoid(i) * fn.tanh(j)
    return generated([Output((state,)), Output((fn.tanh(state) * read(3),))])
