"""Several LSTM layers over padded steps, with every weight in one vector as cuDNN lays them out."""

import math

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.core.shapes import shapes_fit
from refluid.errors import EnforceNotMet, Unsupported, require
from refluid.ir import VarSpec


def weight_shapes(inputs: int, hidden: int, layers: int, directions: int) -> list[tuple[int, ...]]:
    """The parts of the vector: first all the matrices, then all the biases.

    Each direction of each layer has two of both, for its input and for its state. Their rows are
    the input gate, the forget gate, the candidate and the output gate.
    """
    widths = [inputs] * directions + [hidden * directions] * (directions * (layers - 1))
    matrices = [(4 * hidden, columns) for width in widths for columns in (width, hidden)]
    return [*matrices, *[(4 * hidden,)] * len(matrices)]


def _cudnn_lstm_shape(
    x: VarSpec,
    init_h: VarSpec,
    init_c: VarSpec,
    *,
    hidden_size: int,
    num_layers: int,
    is_bidirec: bool,
) -> tuple[VarSpec, VarSpec, VarSpec]:
    require(x.rank == 3, "Input must have the shape [steps, batch, width]")
    directions = 1 + is_bidirec
    state = (num_layers * directions, x.shape[1], hidden_size)
    if not (shapes_fit(init_h.shape, state) and shapes_fit(init_c.shape, state)):
        raise EnforceNotMet(f"InitH and InitC must have the shape {list(state)}")
    return x.with_shape(*x.shape[:2], hidden_size * directions), init_h, init_c


@operator(
    "Input, InitH, InitC, W -> Out, last_h, last_c",
    infer=_cudnn_lstm_shape,
    unread=["Cache"],
    tags={Tag.RANDOM},
)
def cudnn_lstm(
    x: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    weight: Tensor,
    *,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    seed: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The last layer's output at each step, and every layer's last state."""
    dropout = 0.0 if is_test or num_layers == 1 else dropout_prob
    if dropout and seed != -1:
        raise Unsupported("a seed for the dropout between layers is not supported: leave it at -1")
    shapes = weight_shapes(x.shape[-1], hidden_size, num_layers, 1 + is_bidirec)
    sizes = [math.prod(shape) for shape in shapes]
    if weight.numel() != sum(sizes):
        raise EnforceNotMet(f"W must hold {sum(sizes)} values, not {weight.numel()}")
    state = (num_layers * (1 + is_bidirec), x.shape[1], hidden_size)
    if not init_h.shape == init_c.shape == state:
        raise EnforceNotMet(f"InitH and InitC must have the shape {list(state)}")
    if not x.numel():
        return x.new_zeros(*x.shape[:2], hidden_size * (1 + is_bidirec)), init_h, init_c
    parts = [part.view(shape) for part, shape in zip(weight.flatten().split(sizes), shapes)]
    half = len(parts) // 2
    by_layer = [parts[at + step] for at in range(0, half, 2) for step in (0, 1, half, half + 1)]
    # cuDNN has a gradient only in training mode, which without dropout gives the same values.
    training = bool(dropout) or torch.is_grad_enabled()
    return torch.lstm(
        x, (init_h, init_c), by_layer, True, num_layers, dropout, training, is_bidirec, False
    )
