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
    """Stacked LSTMs over `[steps, batch, width]`: the outputs, last hidden states and last cells.

    `max_len` sized cuDNN's buffers, and sets no limit here.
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
