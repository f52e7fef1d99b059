"""Scores the chunks, such as named entities, that a tagger found."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.shapes import product, sizes_fit
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, VarSpec, VarType

Scheme = Literal["IOB", "IOE", "IOBES", "plain"]
# Each scheme's tags in the order of their numbers: begin, inside, end and single.
_TAGS = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "S"}


def _chunk_eval_shape(inference: VarSpec, label: VarSpec) -> tuple[VarSpec, ...]:
    fit = sizes_fit(product(inference.shape), product(label.shape))
    require(fit, "Inference and Label must have the same shape")
    return (VarSpec((1,), VarType.FP32),) * 3 + (VarSpec((1,), VarType.INT64),) * 3


@operator(
    "Inference, Label, SeqLength"
    " -> Precision, Recall, F1-Score, NumInferChunks, NumLabelChunks, NumCorrectChunks",
    infer=_chunk_eval_shape,
    no_grad=True,
)
def chunk_eval(
    inference: Ragged,
    label: Ragged,
    seq_length: Tensor | None,
    *,
    num_chunk_types: int,
    chunk_scheme: Scheme = "IOB",
    excluded_chunk_types: Sequence[int] = (),
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """A chunk is correct if its start, end and type are. Padded input comes with `seq_length`."""
    predicted, true, sequences = _unpad_tags(inference, label, seq_length)
    starts = sequences.positions == 0
    tags = _TAGS[chunk_scheme]
    found, wanted = (
        _extract_chunks(labels, starts, tags, num_chunk_types, excluded_chunk_types)
        for labels in (predicted, true)
    )
    correct = ((found == wanted).all(axis=0) & (found[0] >= 0)).sum()
    inferred, labeled = (found[0] >= 0).sum(), (wanted[0] >= 0).sum()
    ratios = correct / np.maximum([inferred, labeled, (inferred + labeled) / 2], 0.5)
    precision, recall, f1 = true.new_tensor(ratios, dtype=torch.float32).split(1)
    counts = true.new_tensor([inferred, labeled, correct], dtype=torch.int64).split(1)
    return precision, recall, f1, counts[0], counts[1], counts[2]


def _unpad_tags(
    inference: Ragged, label: Ragged, seq_length: Tensor | None
) -> tuple[Tensor, Tensor, Level]:
    predicted, true = inference.rows.flatten(), label.rows.flatten()
    require(len(predicted) == len(true), "Inference and Label must have the same shape")
    if label.lod or seq_length is None:
        sequences = label.sequences
        require(inference.lod == label.lod, "Inference and Label must have the same sequences")
        require(len(true) == sequences.total, "Label must have one tag in each row")
        return predicted, true, sequences
    require(seq_length.numel() == len(label.rows), "SeqLength must have a length for each row")
    width = product(label.rows.shape[1:])
    check_indices("length", seq_length, width + 1)
    kept = (torch.arange(width, device=true.device) < seq_length.reshape(-1, 1)).flatten()
    return predicted[kept], true[kept], Level.from_lengths(seq_length.flatten().numpy(force=True))


def _extract_chunks(
    labels: Tensor, starts: NDArray[np.bool_], tags: str, outside: int, excluded: Sequence[int]
) -> NDArray[np.int64]:
    """For each position, the type and the end of the chunk that begins there, or -1 twice."""
    check_indices("label", labels, outside * len(tags) + 1)
    kind, tag = np.divmod(labels.numpy(force=True), len(tags))
    # Without tags, only a change of type parts two chunks.
    opens = np.array([each in "BS" and len(tags) > 1 for each in tags])[tag]
    closes = np.array([each in "ES" and len(tags) > 1 for each in tags])[tag]
    cut = starts | opens
    cut[1:] |= closes[:-1] | (kind[1:] != kind[:-1])
    begins = np.flatnonzero(cut)
    chunks = np.full((2, len(kind)), -1)
    chunks[0, begins] = kind[begins]
    chunks[1, begins] = np.append(begins, len(kind))[1:]
    chunks[:, np.isin(kind, [outside, *excluded])] = -1
    return chunks
