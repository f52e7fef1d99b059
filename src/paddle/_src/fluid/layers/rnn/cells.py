"""Cells, which compute one step from nests of inputs and states, and `rnn`, which repeats one."""

from collections.abc import Callable
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.layers.arguments import NUMBERS, check_dtype, check_type
from paddle._src.fluid.layers.control_flow import StaticRNN
from paddle._src.fluid.layers.math.elementwise import elementwise_mul
from paddle._src.fluid.layers.rnn.basic_units import Activation, BasicGRUUnit, BasicLSTMUnit
from paddle._src.fluid.layers.sequence.lod import sequence_mask
from paddle._src.fluid.layers.tensor.creation import fill_constant_batch_size_like
from paddle._src.fluid.layers.tensor.reshaping import shape, transpose
from paddle._src.fluid.layers.tensor.slicing import reverse
from paddle._src.fluid.layers.utils import (
    assert_same_structure,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)
from refluid.ir import VarType

__all__ = ["RNNCell", "GRUCell", "LSTMCell", "rnn"]

_STATE_DTYPES = ("float32", "float64")


class RNNCell:
    """A subclass defines `call`, and `state_shape` if its states may start as constants."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """This step's outputs, and the next step's states."""
        raise NotImplementedError(f"{type(self).__name__} does not define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """A nest of shapes, which may leave out the batch axis."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_shape")

    @property
    def state_dtype(self) -> Any:
        """One dtype for all the states, or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_dtype")

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States filled with one value, for as large a batch as `batch_ref` has."""
        like = flatten(batch_ref)[0]
        check_dtype("get_initial_states", "batch_ref", like, NUMBERS)
        shapes = _as_leaves(self.state_shape if shape is None else shape)
        try:
            dtypes = flatten(self.state_dtype if dtype is None else dtype)
        except NotImplementedError:
            dtypes = ["float32"]
        if len(dtypes) == 1:
            dtypes *= len(flatten(shapes))

        def filled(each: _Shape, dtype: Any) -> Variable:
            return fill_constant_batch_size_like(like, each.sizes, dtype, init_value, batch_dim_idx)

        return map_structure(filled, shapes, pack_sequence_as(shapes, dtypes))


class _Shape:
    """A state's shape with its batch axis, wrapped so that a nest takes it for a leaf."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes if sizes[:1] == [-1] else [-1, *sizes]


def _as_leaves(shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {key: _as_leaves(each) for key, each in shapes.items()}
    check_type("get_initial_states", "shape", shapes, list, tuple)
    if not any(map(is_sequence, shapes)):
        return _Shape(list(shapes))
    children = [_as_leaves(each) for each in shapes]
    return type(shapes)(*children) if hasattr(shapes, "_fields") else type(shapes)(children)


def _check_sizes(cell: str, hidden_size: int, dtype: Any) -> None:
    check_type(cell, "hidden_size", hidden_size, int)
    if (name := VarType.of(dtype).numpy.name) not in _STATE_DTYPES:
        raise TypeError(f"{cell}: dtype must be float32 or float64, not {name}")


class GRUCell(RNNCell):
    """A GRU, whose output is its one state.

        r, u = split(gate_activation([x, h] @ Wg + bg), 2)
        h = u * h + (1 - u) * activation([x, r * h] @ Wc + bc)

    Args:
        hidden_size: The width of h.
        param_attr, bias_attr: The ParamAttrs of both W and of both b, which the first call makes. A
            name gets "_gate" or "_candidate" after it.
        gate_activation, activation: Functions, by default `layers.sigmoid` and `layers.tanh`.
        dtype: The parameters' type.

    >>> cell, x = layers.GRUCell(16), fluid.data("x", [None, 8])
    >>> output, state = cell(x, cell.get_initial_states(x))
    >>> output.shape
    (-1, 16)
    """

    gru_unit: BasicGRUUnit

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: Any = "float32",
        name: str = "GRUCell",
    ) -> None:
        _check_sizes("GRUCell", hidden_size, dtype)
        self.hidden_size = hidden_size
        self.gru_unit = BasicGRUUnit(
            name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )

    def call(self, inputs: Any, states: Any) -> tuple[Any, Any]:  # type: ignore[override]
        check_dtype("GRUCell", "inputs", inputs, _STATE_DTYPES)
        check_dtype("GRUCell", "states", states, _STATE_DTYPES)
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> Any:
        return [self.hidden_size]


class LSTMCell(RNNCell):
    """An LSTM, whose states are the list `[hidden, cell]` and whose output is the first.

        i, g, f, o = split([x, h] @ W + b, 4)
        c = sigmoid(f + forget_bias) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Args:
        hidden_size: The width of h and of c.
        param_attr, bias_attr: The ParamAttrs of W and of b, which the first call makes.
        gate_activation, activation: Have no effect, as in 1.8.5, and warn if they are other
            functions.
        dtype: The parameters' type.

    >>> outputs, [h, c] = layers.rnn(layers.LSTMCell(16), fluid.data("x", [4, 5, 8]))
    >>> outputs.shape
    (4, 5, 16)
    """

    lstm_unit: BasicLSTMUnit

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
        name: str = "LSTMCell",
    ) -> None:
        _check_sizes("LSTMCell", hidden_size, dtype)
        self.hidden_size = hidden_size
        activations = (gate_activation, activation)
        self.lstm_unit = BasicLSTMUnit(
            name, hidden_size, param_attr, bias_attr, *activations, forget_bias, dtype
        )

    def call(self, inputs: Any, states: Any) -> tuple[Any, Any]:  # type: ignore[override]
        check_dtype("LSTMCell", "inputs", inputs, _STATE_DTYPES)
        check_type("LSTMCell", "states", states, list)
        for state in states:
            check_dtype("LSTMCell", "states", state, _STATE_DTYPES)
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> Any:
        return [[self.hidden_size], [self.hidden_size]]


def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run a cell over padded sequences.

    Args:
        cell: An `RNNCell`, such as a `GRUCell`.
        inputs: [batch, steps, ...], or a nest of such tensors.
        initial_states: By default the cell's own, which are zeros.
        sequence_length: [batch]. Past its length, a sequence's states stay as they are.
        time_major: Inputs and outputs are [steps, batch, ...].
        is_reverse: Run from the last step to the first.
        kwargs: Passed to the cell.

    Returns:
        The outputs of every step, and the last states.

    >>> outputs, state = layers.rnn(layers.GRUCell(16), fluid.data("x", [4, 5, 8]))
    >>> outputs.shape
    (4, 5, 16)
    """
    require_static("rnn")
    for each in flatten(inputs):
        check_type("rnn", "inputs", each, Variable)
    check_type("rnn", "sequence_length", sequence_length, Variable, type(None))
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=int(time_major))
    for state in flatten(initial_states):
        check_type("rnn", "initial_states", state, Variable)
        state.stop_gradient = False
    if not time_major:
        inputs = map_structure(swap_batch_and_time, inputs)
    outputs, history = unroll(
        lambda *step: cell.call(*step, **kwargs),
        inputs,
        initial_states,
        sequence_length,
        is_reverse,
    )
    last_states = map_structure(lambda steps: steps[-1], history)
    if is_reverse:
        outputs = map_structure(reverse_time, outputs)
    return (outputs if time_major else map_structure(swap_batch_and_time, outputs)), last_states


def unroll(
    step: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    lengths: Variable | None,
    backwards: bool,
) -> tuple[Any, Any]:
    """The outputs and states of all steps along axis 0, in the order that they were computed."""
    running = None
    if lengths:
        steps = shape(flatten(inputs)[0])[0]
        dtype = flatten(initial_states)[0].dtype
        running = swap_batch_and_time(sequence_mask(lengths, steps, dtype))
    if backwards:
        inputs, running = map_structure(reverse_time, inputs), running and reverse_time(running)
    loop = StaticRNN()
    with loop.step():
        step_inputs = map_structure(loop.step_input, inputs)
        states = map_structure(loop.memory, initial_states)
        # The cell may edit the lists and dicts that it gets.
        outputs, updated = step(step_inputs, map_structure(lambda state: state, states))
        assert_same_structure(states, updated)
        if running:
            mask = loop.step_input(running)
            updated = map_structure(lambda new, old: choose_rows(mask, new, old), updated, states)
        map_structure(loop.update_memory, states, updated)
        loop.output(*flatten((outputs, updated)))
    return pack_sequence_as((outputs, updated), loop.outputs)


def choose_rows(mask: Variable, where_one: Variable, where_zero: Variable) -> Variable:
    """Choose between two values by a mask over their leading axes."""
    return elementwise_mul(where_one, mask, axis=0) + elementwise_mul(where_zero, 1 - mask, axis=0)


def swap_batch_and_time(x: Variable) -> Variable:
    return transpose(x, [1, 0, *range(2, len(x.shape))])


def reverse_time(x: Variable) -> Variable:
    return reverse(x, [0])
