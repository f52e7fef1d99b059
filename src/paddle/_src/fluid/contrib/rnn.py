"""Stacks of GRU and LSTM units over padded sequences."""

from collections.abc import Callable
from functools import partial
from typing import Any

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.layers.random import dropout
from paddle._src.fluid.layers.rnn.basic_units import (
    Activation,
    BasicGRUUnit,
    BasicLSTMUnit,
    suffixed,
)
from paddle._src.fluid.layers.rnn.cells import reverse_time, swap_batch_and_time, unroll
from paddle._src.fluid.layers.tensor.creation import fill_constant_batch_size_like
from paddle._src.fluid.layers.tensor.joining import concat
from paddle._src.fluid.layers.tensor.reshaping import reshape

Unit = BasicGRUUnit | BasicLSTMUnit


def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    dtype: Any = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, ...]:
    """The top layer's output at each step, and the last hidden states.

    States have the shape `[num_layers * directions, batch, hidden_size]`. Each direction is a
    stack of its own, and the two are joined only at the top.
    """
    require_static("basic_gru")
    options = (gate_activation, activation, dtype)
    stacks = [
        [
            BasicGRUUnit(scope, hidden_size, weight, bias, *options)
            for scope, weight, bias in _namings(name, num_layers, param_attr, bias_attr, backwards)
        ]
        for backwards in _directions(bidirectional)
    ]
    drop = partial(dropout, dropout_prob=dropout_prob) if dropout_prob else None
    return _run(stacks, input, [init_hidden], hidden_size, sequence_length, drop, batch_first)


def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    forget_bias: float = 1.0,
    dtype: Any = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, ...]:
    """Like `basic_gru`, with the last cell states as a third result."""
    require_static("basic_lstm")
    options = (gate_activation, activation, forget_bias, dtype)
    # In 1.8.5 a backward bias without a name follows `param_attr`, and is saved under its name.
    borrowed = bias_attr is not False and not ParamAttr._to_attr(bias_attr).name
    stacks = [
        [
            BasicLSTMUnit(
                scope, hidden_size, weight, param_attr if backwards and borrowed else bias, *options
            )
            for scope, weight, bias in _namings(name, num_layers, param_attr, bias_attr, backwards)
        ]
        for backwards in _directions(bidirectional)
    ]
    drop = None
    if dropout_prob:
        drop = partial(
            dropout, dropout_prob=dropout_prob, dropout_implementation="upscale_in_train"
        )
    initial = [init_hidden, init_hidden and init_cell]
    return _run(stacks, input, initial, hidden_size, sequence_length, drop, batch_first)


def _directions(bidirectional: bool) -> list[bool]:
    return [False, True] if bidirectional else [False]


def _namings(
    name: str, depth: int, param_attr: Any, bias_attr: Any, backwards: bool
) -> list[tuple[str, Any, Any]]:
    """Each layer's scope, and the attributes of its weights and of its biases."""
    scope, tag = (f"{name}_reverse", "bw") if backwards else (name, "fw")
    return [
        (
            f"{scope}_layers_{layer}",
            suffixed(param_attr, f"_{tag}_w_{layer}"),
            suffixed(bias_attr, f"_{tag}_b_{layer}"),
        )
        for layer in range(depth)
    ]


def _run(
    stacks: list[list[Any]],
    input: Variable,
    initial: list[Variable | None],
    width: int,
    lengths: Variable | None,
    drop: Callable[[Variable], Variable] | None,
    batch_first: bool,
) -> tuple[Variable, ...]:
    steps = swap_batch_and_time(input) if batch_first else input
    by_unit = [len(stacks[0]), len(stacks), -1, width]
    initial = [states and reshape(states, by_unit) for states in initial]
    tops, last = [], {}
    for direction, stack in enumerate(stacks):
        x, backwards = steps, direction == 1
        for layer, unit in enumerate(stack):
            states = [
                given[layer, direction]
                if given
                else fill_constant_batch_size_like(steps, [-1, width], steps.dtype, 0, 1)
                for given in initial
            ]
            _, history = unroll(partial(_step, unit), x, states, lengths, backwards)
            last[layer, direction] = [each[-1] for each in history]
            x = reverse_time(history[0]) if backwards else history[0]
            x = drop(x) if drop else x
        tops.append(x)
    top = concat(tops, axis=2) if len(tops) > 1 else tops[0]
    kinds = zip(*(last[key] for key in sorted(last)))
    final = [reshape(concat(list(kind)), [len(last), -1, width]) for kind in kinds]
    return swap_batch_and_time(top) if batch_first else top, *final


def _step(unit: Unit, x: Variable, states: list[Variable]) -> tuple[list[Any], list[Variable]]:
    return [], as_list(unit(x, *states))
