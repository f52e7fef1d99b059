"""Between sequences and padded batches."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from refluid.core.dtypes import ints, numbers
from refluid.core.interpreter import bind
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape, sizes_fit
from refluid.core.transfers import to_device, to_host
from refluid.core.values import TORCH_DTYPES, Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.sequence.rows import padded, padded_indices, take, unpadded


def _sequence_pad_shape(
    x: VarSpec, pad_value: VarSpec, *, padded_length: int
) -> tuple[VarSpec, VarSpec]:
    if numbers(pad_value).shape != (1,):
        require_shape("PadValue, unless it is one number,", pad_value.shape, x.shape[1:])
    return numbers(x).with_shape(-1, padded_length, *x.shape[1:]), VarSpec((-1,), VarType.INT64)


@operator("X, PadValue -> Out, Length", infer=_sequence_pad_shape, no_grad=["PadValue"])
def sequence_pad(x: Ragged, pad_value: Tensor, *, padded_length: int = -1) -> tuple[Tensor, Tensor]:
    """Fill each sequence up to `padded_length`, or to the longest, and give the true lengths."""
    level = x.sequences
    steps = level.longest if padded_length == -1 else padded_length
    if steps < level.longest:
        raise EnforceNotMet(f"cannot pad to {steps} steps: a sequence has {level.longest}")
    out = padded(x.rows, level, steps, pad_value.to(x.rows.dtype))
    return out, to_device(torch.tensor(level.lengths), out.device)


@operator("Grad, X -> Out", infer=lambda grad, x: x, lod_from="X", no_grad=True, internal=True)
def sequence_pad_backward(grad: Tensor, x: Ragged) -> Tensor:
    return take(grad.flatten(0, 1), padded_indices(x.sequences, grad.shape[1]))


@sequence_pad.vjp
def _sequence_pad_vjp(grads: Any, x: Any) -> Any:
    return bind(sequence_pad_backward, grads[0], x), None


def _sequence_unpad_shape(x: VarSpec, lengths: VarSpec) -> VarSpec:
    require(numbers(x).rank >= 2, "X needs an axis of sequences and an axis of steps")
    count = ints(lengths).shape[0]
    require(sizes_fit(x.shape[0], count), "Length needs one value for each sequence")
    return replace(x, shape=(-1, *(x.shape[2:] or [1])), lod_level=1)


@operator("X, Length -> Out", infer=_sequence_unpad_shape, no_grad=["Length"])
def sequence_unpad(x: Tensor, lengths: Tensor) -> Ragged:
    """Make sequences of the first Length steps of a padded batch."""
    return unpadded(x.unsqueeze(2) if x.ndim == 2 else x, lengths, "Length")


@operator("Grad, X, Out -> XGrad", infer=lambda grad, x: x, no_grad=True, internal=True)
def sequence_unpad_backward(grad: Tensor, x: Tensor, out: Ragged) -> Tensor:
    return padded(grad, out.sequences, x.shape[1], grad.new_zeros(1)).view(x.shape)


@sequence_unpad.vjp
def _sequence_unpad_vjp(grad: Any, x: Any, out: Any) -> Any:
    return bind(sequence_unpad_backward, grad, x, out), None


def _sequence_mask_shape(
    x: VarSpec, width: VarSpec | None, *, maxlen: int, out_dtype: VarType
) -> VarSpec:
    require(maxlen, "maxlen must be positive, or negative for the longest length")
    return VarSpec((*x.shape, -1 if width or maxlen < 0 else maxlen), out_dtype)


@operator(
    "X, MaxLenTensor -> Y", infer=_sequence_mask_shape, sized_by=["MaxLenTensor"], no_grad=True
)
def sequence_mask(
    lengths: Tensor, width: Tensor | None, *, maxlen: int = -1, out_dtype: VarType
) -> Tensor:
    """For each length, that many ones and then zeros, along a new last axis."""
    if width is not None:
        maxlen = int(to_host(width))
        require(maxlen >= 0, "MaxLenTensor must not be negative")
    elif maxlen < 0:
        maxlen = max(int(to_host(lengths).max()), 0) if lengths.numel() else 0
    steps = torch.arange(maxlen, device=lengths.device)
    return (steps < lengths.unsqueeze(-1)).to(TORCH_DTYPES[out_dtype])
