"""The loss of a search that chooses in stages, such as a sentence, then a word in it."""

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ir import Level, VarSpec
from refluid.ops.sequence.rows import padded, require_same_count, take


def _beam_cross_entropy_shape(scores: list[VarSpec]) -> VarSpec:
    return VarSpec((-1, 1), scores[0].dtype)


@operator(
    "Scores, Selected, Gold -> Out", infer=_beam_cross_entropy_shape, no_grad=["Selected", "Gold"]
)
def v2_beam_cross_entropy(
    scores: list[Ragged], selected: list[Tensor], gold: list[Tensor]
) -> Tensor:
    """Minus the log of the gold path's softmax among the summed scores of the selected paths.

    Each path so far has an innermost sequence of Scores and a row of Selected, with indices in it
    or -1. A sample's search ends at the stage that loses its gold path, which then joins the rest.
    """
    count = len(gold[0])
    # For each path its sample and its score, and for each sample its gold path.
    sample_ids, totals, gold_paths = (
        np.arange(count),
        scores[0].rows.new_zeros(count),
        np.arange(count),
    )
    losses, searching = totals, np.ones(count, bool)
    for stage, kept, wanted in zip(scores, selected, gold, strict=True):
        level, values = stage.sequences, stage.rows.reshape(-1)
        table, truth = kept.numpy(force=True).astype(np.int64), wanted.numpy(force=True).ravel()
        require_same_count("paths", len(sample_ids), "sequences of scores", level.count)
        require_same_count("paths", len(sample_ids), "rows of selected candidates", len(table))
        require((table < level.lengths[:, None]).all(), "a selected place is past its sequence")
        samples = np.flatnonzero(searching)
        before, gold_ids = gold_paths[samples], truth[samples]
        require((gold_ids < level.lengths[before]).all(), "a gold place is past its sequence")
        gold_totals = take(totals, before) + take(values, level.offsets[before] + gold_ids)

        parents, columns = np.nonzero(table >= 0)
        choices, sample_ids = table[parents, columns], sample_ids[parents]
        totals = take(totals, parents) + take(values, level.offsets[parents] + choices)
        is_gold = (
            searching[sample_ids]
            & (parents == gold_paths[sample_ids])
            & (choices == truth[sample_ids])
        )

        paths = Level.from_lengths(np.bincount(sample_ids[~is_gold], minlength=count))
        others = take(totals, np.flatnonzero(~is_gold))
        negatives = take(
            padded(others, paths, paths.longest, totals.new_full([1], -np.inf)), samples
        )
        loss = torch.cat([gold_totals[:, None], negatives], 1).logsumexp(1) - gold_totals
        losses = losses.index_copy(0, torch.as_tensor(samples, device=loss.device), loss)
        gold_paths[sample_ids[is_gold]] = np.flatnonzero(is_gold)
        searching = np.isin(np.arange(count), sample_ids[is_gold])
    return losses[:, None]
