"""Operators that take lists, called a direction or a kind of state at a time."""

from itertools import chain
from typing import Any, NamedTuple

from refluid.core.values import Ragged
from refluid.ir import LoD
from refluid.ops.optimizers import updates
from refluid.ops.optimizers.foreach import update_all
from refluid.ops.rnn import recurrent


class Gru(NamedTuple):
    weight: Any
    bias: Any = None
    h0: Any = None
    input_weight: Any = None
    input_bias: Any = None
    reverse: bool = False
    gate_activation: str = "sigmoid"
    activation: str = "tanh"
    origin_mode: bool = False


class Lstm(NamedTuple):
    weight: Any
    bias: Any = None
    h0: Any = None
    c0: Any = None
    input_weight: Any = None
    input_bias: Any = None
    reverse: bool = False
    peepholes: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"


def _layer(op, x, directions, level):
    count = len(op.inputs) - 1
    slots = map(list, zip(*(each[:count] for each in directions)))
    return op(Ragged(x, LoD([level])), *slots, settings=[each[count:] for each in directions])


def gru_layer(x, directions, level):
    return _layer(recurrent.gru_layer, x, directions, level)


def lstm_layer(x, directions, level):
    return _layer(recurrent.lstm_layer, x, directions, level)


def gru(x, weight, bias, h0, level, **options):
    return gru_layer(x, [Gru(weight, bias, h0, **options)], level)


def lstm(x, weight, bias, h0, c0, level, **options):
    return lstm_layer(x, [Lstm(weight, bias, h0, c0, **options)], level)


def _foreach(op):
    def step(params, grads, rates, *state, **attrs):
        rule = op.foreach_rule(**op.defaults | attrs)
        update_all(params, grads, rates, list(chain(*state)), rule=rule)

    return step


sgd, momentum = _foreach(updates.sgd), _foreach(updates.momentum)
adagrad, adam = _foreach(updates.adagrad), _foreach(updates.adam)
