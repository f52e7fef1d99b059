"""PaddlePaddle 2's recurrent layers, over padded steps."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from refluid.core.primitive import operator
from refluid.errors import require
from refluid.ir import VarSpec

Mode = Literal["GRU", "LSTM", "RNN_RELU", "RNN_TANH"]
GATES = {"GRU": 3, "LSTM": 4, "RNN_RELU": 1, "RNN_TANH": 1}


def _rnn_shape(
    x: VarSpec, states: list[VarSpec], *, hidden_size: int, is_bidirec: bool
) -> tuple[VarSpec, list[VarSpec]]:
    require(x.rank == 3, "Input must have the shape [steps, batch, width]")
    return x.with_shape(*x.shape[:2], hidden_size * (1 + is_bidirec)), states


@operator(
    "Input, PreState, WeightList, SequenceLength -> Out, State",
    infer=_rnn_shape,
    scratch=["DropoutState", "Reserve"],
    no_grad=["SequenceLength"],
)
def rnn(
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    *,
    mode: Mode = "RNN_TANH",
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """The last layer's output at each step, with zeros past a length, and each layer's last state.

    Each direction of each layer has a matrix for its input and one for its state. Their biases
    follow all the matrices.
    """
    directions, rows = 1 + is_bidirec, GATES[mode] * hidden_size
    count = num_layers * directions
    require(len(weights) == 4 * count, f"WeightList must hold {4 * count} tensors")
    # Torch's kernels check none of these.
    widths = [x.shape[2]] * directions + [hidden_size * directions] * (count - directions)
    matrices = [(rows, size) for width in widths for size in (width, hidden_size)]
    shapes = [*matrices, *[(rows,)] * len(matrices)]
    require([each.shape for each in weights] == shapes, "the weights do not fit the sizes")
    wanted = [(count, x.shape[1], hidden_size)] * (1 + (mode == "LSTM"))
    require([each.shape for each in states] == wanted, f"PreState must have the shapes {wanted}")
    if not x.numel():
        return x.new_zeros(*x.shape[:2], hidden_size * directions), states

    run, half = getattr(torch, mode.lower()), 2 * count
    by_layer = [weights[at + step] for at in range(0, half, 2) for step in (0, 1, half, half + 1)]
    # cuDNN has a gradient only in training mode, which without dropout gives the same values.
    settings = by_layer, True, num_layers, 0.0, torch.is_grad_enabled(), is_bidirec
    if lengths is None:
        out, *last = run(x, states if mode == "LSTM" else states[0], *settings, False)
        return out, last
    require(lengths.shape == x.shape[1:2], "SequenceLength must hold a length for each sequence")
    packed = pack_padded_sequence(x, lengths.clamp(1, len(x)).cpu(), enforce_sorted=False)
    first = [each[:, packed.sorted_indices] for each in states]
    out, *last = run(
        packed.data, packed.batch_sizes, first if mode == "LSTM" else first[0], *settings
    )
    out, _ = pad_packed_sequence(PackedSequence(out, *packed[1:]), total_length=len(x))
    ran = (lengths > 0)[:, None]
    last = [new[:, packed.unsorted_indices].where(ran, old) for new, old in zip(last, states)]
    return out.where(ran, 0), last
