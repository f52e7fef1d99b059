"""Comparing sequences that are not aligned: CTC's loss and decoding, and the edit distance."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.dtypes import floats, ints
from refluid.core.primitive import operator
from refluid.core.shapes import product
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.sequence.rows import (
    filter_rows,
    length_buckets,
    outer_sequences,
    padded,
    require_one_column,
    require_same_count,
    select_sequences,
    take,
    unpadded,
    without_placeholder,
)


def _as_sequences(x: Ragged, lengths: Tensor | None, slot: str) -> Ragged:
    """One level of sequences: a padded batch cut to `lengths`, or else the outermost level."""
    if lengths is not None:
        return unpadded(x.rows, lengths, slot)
    return outer_sequences(without_placeholder(x))


def _tokens(x: Ragged, lengths: Tensor | None, slot: str) -> Ragged:
    """The same for the tokens in `slot`, as a vector."""
    rows, lod = _as_sequences(x, lengths, f"{slot}Length")
    require_one_column(slot, rows)
    return Ragged(rows.reshape(-1), lod)


def _warpctc_shape(
    logits: VarSpec, label: VarSpec, steps: VarSpec | None, *, blank: int
) -> VarSpec:
    ints(label)
    require(not steps or logits.rank == 3, "padded Logits are [steps, sequences, classes]")
    classes = product(logits.shape[2 if steps else 1 :])
    require(classes < 0 or 0 <= blank < classes, f"blank={blank} is not one of {classes} classes")
    return floats(logits).with_shape(-1, 1)


@operator(
    "Logits, Label, LogitsLength, LabelLength -> Loss",
    infer=_warpctc_shape,
    scratch=["WarpCTCGrad"],
    no_grad=["Label", "LogitsLength", "LabelLength"],
)
def warpctc(
    logits: Ragged,
    label: Ragged,
    logits_length: Tensor | None,
    label_length: Tensor | None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Tensor:
    """The CTC loss of each sequence, or 0 if it is too short for its label.

    `norm_by_times` divides the gradient by the number of steps, and leaves the loss as it is.
    """
    if logits_length is not None:
        logits = Ragged(logits.rows.transpose(0, 1))
    logits = _as_sequences(logits, logits_length, "LogitsLength")
    label = _tokens(label, label_length, "Label")
    scores, steps = logits.rows.flatten(1), logits.sequences
    require_same_count("sequences in Logits", steps.count, "in Label", label.sequences.count)
    check_indices("label", label.rows, scores.shape[1])
    if (label.rows == blank).any():
        raise EnforceNotMet(f"Label holds the blank, {blank}: give the blank a class of its own")
    if not steps.total:
        return scores.sum().expand(steps.count, 1)
    log_probs = Ragged(scores.log_softmax(1), logits.lod)
    buckets = length_buckets(steps, label.sequences)
    losses = [
        _ctc_loss(select_sequences(log_probs, b), select_sequences(label, b), blank)
        for b in buckets
    ]
    loss = take(torch.cat(losses), np.concatenate(buckets).argsort())
    if norm_by_times:
        counts = torch.as_tensor(steps.lengths).to(loss).clamp(min=1)
        loss = loss.detach() + (loss - loss.detach()) / counts
    return loss.unsqueeze(1)


def _ctc_loss(log_probs: Ragged, label: Ragged, blank: int) -> Tensor:
    rows, steps = log_probs.rows, log_probs.sequences
    table = padded(rows, steps, max(steps.longest, 1), rows.new_zeros(1)).transpose(0, 1)
    lengths = torch.as_tensor(steps.lengths), torch.as_tensor(label.sequences.lengths)
    return F.ctc_loss(table, label.rows.long(), *lengths, blank, "none", zero_infinity=True)


def _ctc_align_shape(x: VarSpec, lengths: VarSpec | None) -> tuple[VarSpec, VarSpec | None]:
    return replace(ints(x), lod_level=0), lengths and x.with_shape(x.shape[0], 1)


@operator("Input, InputLength -> Output, OutputLength", infer=_ctc_align_shape, no_grad=True)
def ctc_align(
    x: Ragged,
    lengths: Tensor | None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Ragged, Tensor | None]:
    """Merge repeated tokens, then drop the blanks.

    A padded batch keeps its shape. If nothing is left of any sequence, the one row is -1.
    """
    path = _tokens(x, None if x.lod else lengths, "Input")
    keep = path.rows != blank
    if merge_repeated:
        first = to_device(path.sequences.positions == 0, keep.device)
        keep &= first | (path.rows != path.rows.roll(1))
    tokens, lod = filter_rows(path, keep)
    left = tokens.new_tensor(lod.innermost.lengths).unsqueeze(1)
    if x.lod:
        return Ragged(tokens.unsqueeze(1) if len(tokens) else tokens.new_tensor([[-1]]), lod), left
    out = padded(tokens, lod.innermost, x.rows.shape[1], tokens.new_tensor(padding_value))
    return Ragged(out.view(x.rows.shape)), left


def _edit_distance_shape(hypotheses: VarSpec, references: VarSpec) -> tuple[VarSpec, VarSpec]:
    ints(hypotheses)
    ints(references)
    return VarSpec((references.shape[0], 1), VarType.FP32), VarSpec((1,), VarType.INT64)


@operator(
    "Hyps, Refs, HypsLength, RefsLength -> Out, SequenceNum",
    infer=_edit_distance_shape,
    no_grad=True,
)
def edit_distance(
    hypotheses: Ragged,
    references: Ragged,
    hypothesis_lengths: Tensor | None,
    reference_lengths: Tensor | None,
    *,
    normalized: bool = False,
) -> tuple[Tensor, Tensor]:
    """The Levenshtein distance of each pair, and the number of pairs.

    `normalized` divides by the length of the reference.
    """
    hypotheses = _tokens(hypotheses, hypothesis_lengths, "Hyps")
    references = _tokens(references, reference_lengths, "Refs")
    level, device = references.sequences, references.rows.device
    require_same_count("sequences in Hyps", hypotheses.sequences.count, "in Refs", level.count)
    distances = np.zeros(level.count)
    for bucket in length_buckets(hypotheses.sequences, level):
        distances[bucket] = _levenshtein(
            select_sequences(hypotheses, bucket), select_sequences(references, bucket)
        )
    if normalized:
        if not level.lengths.all():
            raise EnforceNotMet(
                f"reference {level.lengths.argmin()} is empty, so normalized must be False"
            )
        distances = distances / level.lengths
    out = torch.as_tensor(distances[:, None], dtype=torch.float32, device=device)
    return out, torch.tensor([level.count], device=device)


def _levenshtein(hypotheses: Ragged, references: Ragged) -> np.ndarray:
    """Fill in the usual table a line at a time, for all the pairs that are still running."""
    level, wanted = hypotheses.sequences, references.sequences
    order, tokens = level.longest_first, hypotheses.rows.cpu().numpy()
    table = padded(references.rows, wanted, wanted.longest, references.rows.new_zeros(1))
    targets, columns = table.cpu().numpy()[order], np.arange(wanted.longest + 1)
    lines = np.tile(columns, (level.count, 1))
    for step, running in enumerate(level.step_sizes):
        differs = targets[:running] != tokens[level.offsets[order[:running]] + step, None]
        line = lines[:running] + 1
        line[:, 1:] = np.minimum(line[:, 1:], lines[:running, :-1] + differs)
        # An insertion costs 1 a column, so the best run of them is a running minimum.
        lines[:running] = np.minimum.accumulate(line - columns, axis=1) + columns
    return lines[order.argsort(), wanted.lengths]
