"""Evaluators that judge whole sequences."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.v2.builder import NetworkBuilder, outer_sequences
from paddle._src.v2.config_base import Layer, whole
from paddle._src.v2.evaluator.base import add_evaluator, array, ratio
from refluid.core.values import Ragged
from refluid.ir import Level, LoD
from refluid.ops.detection import mean_ap

__all__ = ["chunk", "ctc_error", "detection_map"]


def chunk(
    input: Layer,
    label: Layer,
    chunk_scheme: str,
    num_chunk_types: int,
    name: str | None = None,
    excluded_chunk_types: Sequence[int] | None = None,
) -> None:
    """The precision, recall and F1 of the chunks that tags mark, in a scheme such as "IOB".

    Args:
        input, label: Sequences of predicted and of true tags, numbered as for Fluid's `chunk_eval`.
        chunk_scheme: "IOB", "IOE", "IOBES" or "plain".
        num_chunk_types: How many kinds of chunk there are.
        excluded_chunk_types: The kinds that do not count.
    """

    types = whole(num_chunk_types, "num_chunk_types")

    def read(at: NetworkBuilder, input: Layer, label: Layer) -> Sequence[Variable]:
        found, wanted = (outer_sequences(at.ids(x)) for x in (input, label))
        return layers.chunk_eval(found, wanted, chunk_scheme, types, excluded_chunk_types)[3:]

    def report(tallies: Sequence[list[int]]) -> dict[str, Any]:
        found, wanted, right = np.sum(tallies, axis=0)
        return {
            ".precision": ratio(right, found),
            ".recall": ratio(right, wanted),
            ".F1-score": ratio(2 * right, found + wanted),
        }

    def tally(*counts: Ragged) -> list[Any]:
        return [each.rows.item() for each in counts]

    add_evaluator("chunk", name, [input, label], read, tally, report)


def ctc_error(input: Layer, label: Layer, name: str | None = None) -> None:
    """The edits from each label to the best path, over the longer's length. The blank is last."""

    def read(at: NetworkBuilder, input: Layer, label: Layer) -> list[Variable]:
        return [outer_sequences(at.rows(input)), outer_sequences(at.ids(label))]

    def tally(scores: Ragged, labels: Ragged) -> list[list[float]]:
        paths = np.split(array(scores).argmax(1), scores.sequences.offsets[1:-1])
        errors = []
        for path, truth in zip(
            paths, np.split(array(labels)[:, 0], labels.sequences.offsets[1:-1])
        ):
            heard = [token for token, _ in groupby(path) if token != scores.rows.shape[1] - 1]
            edits = _edits(truth, np.array(heard)) / max(len(truth), len(heard), 1)
            errors.append([edits.sum(), *edits, edits.any()])
        return errors

    def report(tallies: Sequence[Any]) -> dict[str, Any]:
        kinds = "", "deletion_", "insertion_", "substitution_", "sequence_"
        return {f".{kind}error": x for kind, x in zip(kinds, np.concatenate(tallies).mean(0))}

    add_evaluator("ctc_error", name, [input, label], read, tally, report)


def _edits(truth: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """The deletions, insertions and substitutions of a shortest way from one to the other."""
    places = np.arange(len(heard) + 1)
    table = [places]
    for count, token in enumerate(truth, 1):
        row = np.append(count, np.minimum(table[-1][1:] + 1, table[-1][:-1] + (heard != token)))
        table.append(np.minimum.accumulate(row - places) + places)
    i, j, deleted, inserted, replaced = len(truth), len(heard), 0, 0, 0
    while i and j:
        change = int(truth[i - 1] != heard[j - 1])
        if table[i][j] == table[i - 1][j - 1] + change:
            i, j, replaced = i - 1, j - 1, replaced + change
        elif table[i][j] == table[i - 1][j] + 1:
            i, deleted = i - 1, deleted + 1
        else:
            j, inserted = j - 1, inserted + 1
    return np.array([deleted + i, inserted + j, replaced])


def detection_map(
    input: Layer,
    label: Layer,
    overlap_threshold: float = 0.5,
    background_id: int = 0,
    evaluate_difficult: bool = False,
    ap_type: str = "11point",
    name: str | None = None,
) -> None:
    """The mean average precision of a `detection_output`, in percent, by "11point" or "Integral".

    `background_id` has no effect, since no detection has that class.

    Args:
        label: A sequence of rows (class, 4 corners, difficult) for each image.
        overlap_threshold: The IoU with a true box above which a detection is right.
        evaluate_difficult: Count the true boxes that are marked difficult.
        ap_type: The mean of the precisions at 11 recalls, or the area under their curve.
    """
    if ap_type not in ("11point", "Integral"):
        raise ValueError(f"ap_type is '11point' or 'Integral', not {ap_type!r}")

    def tally(found: Ragged, truth: Ragged) -> tuple[np.ndarray, ...]:
        rows, images = array(found), truth.sequences
        counts = np.bincount(rows[:, 0].astype(np.int64), minlength=images.count)
        return rows[:, 1:].copy(), counts, array(truth)[:, [0, 5, 1, 2, 3, 4]], images.lengths

    def report(tallies: Sequence[Any]) -> dict[str, Any]:
        found, counts, truth, lengths = map(np.concatenate, zip(*tallies))
        *_, score = mean_ap.detection_map(
            Ragged(torch.from_numpy(found), LoD([Level.from_lengths(counts)])),
            Ragged(torch.from_numpy(truth), LoD([Level.from_lengths(lengths)])),
            *[None] * 4,
            class_num=int(np.append(found[:, 0], truth[:, 0]).max(initial=0)) + 1,
            overlap_threshold=overlap_threshold,
            evaluate_difficult=evaluate_difficult,
            ap_type="11point" if ap_type == "11point" else "integral",
        )
        return {"": 100 * score.item()}

    def read(at: NetworkBuilder, *inputs: Layer) -> list[Variable]:
        return [at.rows(x) for x in inputs]

    add_evaluator("detection_map", name, [input, label], read, tally, report)
