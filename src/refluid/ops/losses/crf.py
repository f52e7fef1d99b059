"""Linear-chain conditional random fields.

Rows 0 and 1 of the transition weights score each tag as the first and as the last. Emissions are
sequences, or else a padded batch that comes with its lengths.
"""

from typing import Any

import torch
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import require_shape
from refluid.core.values import Ragged
from refluid.core.vjp import recomputed_gradients
from refluid.errors import require
from refluid.ir import Level, VarSpec, VarType
from refluid.ops.losses.crf_paths import crf_loss, viterbi


def _check(emission: VarSpec, transition: VarSpec, length: VarSpec | None) -> None:
    tags = transition.shape[1]
    require_shape("Transition", transition.shape, (tags + 2, tags))
    require_shape("Emission", emission.shape, (-1, -1, tags) if length else (-1, tags))


def _crf_loss_shape(
    emission: VarSpec, transition: VarSpec, label: VarSpec, length: VarSpec | None
) -> VarSpec:
    _check(emission, transition, length)
    return emission.with_shape(emission.shape[0], 1)


def _crf_decoding_shape(
    emission: VarSpec, transition: VarSpec, label: VarSpec | None, length: VarSpec | None
) -> VarSpec:
    _check(emission, transition, length)
    return VarSpec(emission.shape[:2] if length else (emission.shape[0], 1), VarType.INT64)


def _unpadded(padded: Tensor, length: Tensor) -> tuple[Tensor, Level]:
    """Which steps of a padded batch are real, and the sequences that those make."""
    require(length.numel() == len(padded), "Length must have one number for each sequence")
    check_indices("length", length, padded.shape[1] + 1)
    real = torch.arange(padded.shape[1], device=padded.device) < length.reshape(-1, 1)
    return real, Level.from_lengths(length.reshape(-1).tolist())


@operator(
    "Emission, Transition, Label, Length -> LogLikelihood",
    infer=_crf_loss_shape,
    scratch=["Alpha", "EmissionExps", "TransitionExps"],
    no_grad=["Label", "Length"],
)
def linear_chain_crf(
    emission: Ragged, transition: Tensor, label: Ragged, length: Tensor | None
) -> Tensor:
    """The negative log-likelihood of each sequence's labels."""
    if length is not None:
        real, level = _unpadded(emission.rows, length)
        return crf_loss(emission.rows[real], transition, label.rows[real], level=level)
    level = emission.sequences
    require(not label.lod or label.sequences == level, "Label and Emission differ in lengths")
    return crf_loss(emission.rows, transition, label.rows, level=level)


@operator(
    "Grad, Emission, Transition, Label -> EmissionGrad, TransitionGrad",
    infer=lambda grad, emission, transition: (emission, transition),
    lod_from={"EmissionGrad": "Emission", "TransitionGrad": "Transition"},
    no_grad=True,
    tags={Tag.FRESH},
    internal=True,
)
def linear_chain_crf_backward(
    grad: Tensor, emission: Ragged, transition: Tensor, label: Ragged
) -> tuple[Tensor, Tensor]:
    def loss(rows: Tensor, weights: Tensor) -> Tensor:
        return linear_chain_crf(Ragged(rows, emission.lod), weights, label, None)

    d_emission, d_transition = recomputed_gradients(loss, (emission.rows, transition), grad)
    return d_emission, d_transition


@linear_chain_crf.vjp
def _crf_vjp(grad: Any, emission: Any, transition: Any, label: Any, length: Any) -> Any:
    if length:
        return NotImplemented
    return *bind(linear_chain_crf_backward, grad, emission, transition, label), None, None


@operator(
    "Emission, Transition, Label, Length -> ViterbiPath",
    infer=_crf_decoding_shape,
    lod_from="Emission",
    no_grad=True,
)
def crf_decoding(
    emission: Ragged, transition: Tensor, label: Tensor | None, length: Tensor | None
) -> Tensor:
    """The tags of each sequence's best path. With labels, 1 where the tag is right and else 0."""
    if length is None:
        path = viterbi(emission.rows, transition, level=emission.sequences)
        return path if label is None else (path == label.reshape(path.shape)).long()
    real, level = _unpadded(emission.rows, length)
    path = torch.zeros_like(real, dtype=torch.int64)
    path[real] = viterbi(emission.rows[real], transition, level=level).view(-1)
    return path if label is None else (real & (path == label.reshape(path.shape))).long()
