"""The LSTM that 1.8.5 ran only through cuDNN. Here it runs on any device."""

import math

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Initializer
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_type, checked
from refluid.ir import VarType
from refluid.ops.rnn.stacked_lstm import weight_shapes

__all__ = ["lstm"]


@checked(input=WIDE_FLOATS, init_h=WIDE_FLOATS, init_c=WIDE_FLOATS)
def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> tuple[Variable, Variable, Variable]:
    """Stacked LSTMs over a padded batch, with all their weights in one flat parameter.

    Args:
        input: [steps, batch, width].
        init_h: The first hidden states, [num_layers * directions, batch, hidden_size].
        init_c: The first cells, of the same shape.
        max_len: Sized cuDNN's buffers, and sets no limit here.
        hidden_size: The number of units in each direction.
        num_layers: The height of the stack.
        dropout_prob: The dropout between layers.
        is_bidirec: Run in both directions, and join their outputs.
        is_test: Drop nothing.
        name: A prefix for the names of the variables that it creates.
        default_initializer: The initializer of the weights.
        seed: The seed of the dropout, or -1 for none.

    Returns:
        The outputs, [steps, batch, directions * hidden_size], the last hidden states and the last
        cells.

    >>> x, first = fluid.data("x", [5, 2, 8]), fluid.data("first", [1, 2, 16])
    >>> layers.lstm(x, first, first, 5, hidden_size=16, num_layers=1)[0].shape
    (5, 2, 16)
    """
    helper = LayerHelper("cudnn_lstm", name=name)
    sizes = {"max_len": max_len, "hidden_size": hidden_size, "num_layers": num_layers}
    for argument, size in sizes.items():
        check_type("lstm", argument, size, int)
    shapes = weight_shapes(input.shape[-1], hidden_size, num_layers, 2 if is_bidirec else 1)
    weight = helper.create_parameter(
        None, [sum(map(math.prod, shapes))], input.dtype, default_initializer=default_initializer
    )
    return helper.emit(
        "cudnn_lstm",
        Input=input,
        InitH=init_h,
        InitC=init_c,
        W=weight,
        Cache=helper.create_variable(type=VarType.RAW, persistable=True, stop_gradient=True),
        input_size=input.shape[-1],
        is_bidirec=is_bidirec,
        is_test=is_test,
        dropout_prob=dropout_prob,
        seed=seed,
        **sizes,
    )
