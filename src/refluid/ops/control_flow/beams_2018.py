"""Beam search as it was until June 2018, when it kept no scores for finished sentences."""

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.transfers import to_device
from refluid.core.values import Ragged, TensorArray
from refluid.errors import require
from refluid.ir import Level, LoD, VarSpec
from refluid.ir.lod import Indices
from refluid.ops.control_flow.beams import check_steps, rows_by_source, sentences_shape


def _beam_search_shape(pre_ids: VarSpec, ids: VarSpec, scores: VarSpec) -> tuple[VarSpec, VarSpec]:
    return VarSpec((-1, 1), ids.dtype, 2), VarSpec((-1, 1), scores.dtype, 2)


@operator(
    "pre_ids, ids, scores -> selected_ids, selected_scores", infer=_beam_search_shape, no_grad=True
)
def beam_search_2018(
    pre_ids: Tensor, ids: Ragged, scores: Tensor, *, level: int = 0, beam_size: int, end_id: int
) -> tuple[Ragged, Ragged]:
    """Take each source's best candidates, then drop those that follow an end mark."""
    require(beam_size > 0, "beam_size must be positive")
    require(ids.rows.shape == scores.shape, "ids and scores differ in shape")
    sources = rows_by_source(ids, level)
    require(sources.total == pre_ids.numel(), "pre_ids must hold one number for each row of ids")
    words, values = ids.rows.reshape(-1), scores.reshape(-1)
    width = scores.shape[1:].numel()
    candidates = Level(sources.offsets * width)
    ranked = np.lexsort((-values.numpy(force=True), candidates.segment_ids))
    best = ranked[candidates.positions < beam_size]
    best = best[pre_ids.numpy(force=True).ravel()[best // width] != end_id]
    best = best[np.lexsort((words.numpy(force=True)[best], best // width))]
    lod = LoD((sources, Level.from_lengths(np.bincount(best // width, minlength=sources.total))))
    chosen = to_device(best, words.device)
    return Ragged(words[chosen, None], lod), Ragged(values[chosen, None], lod)


@operator(
    "Ids, Scores -> SentenceIds, SentenceScores",
    infer=sentences_shape,
    declares=False,
    no_grad=True,
)
def beam_search_decode_2018(ids: TensorArray, scores: TensorArray) -> tuple[Ragged, Ragged]:
    """Give every prefix that was not continued as a sentence, the shortest of a source first."""
    require(len(ids) == len(scores) > 0, "Ids and Scores must have the same steps, at least one")
    steps = [ids[step] for step in range(len(ids))]
    check_steps(steps)
    words, values = (torch.cat([x.reshape(-1) for x in each.tensors()]) for each in (ids, scores))
    require(len(words) == len(values), "Ids and Scores differ in size")
    parent, source, length = _prefix_tree(steps)
    leaves = np.setdiff1d(np.arange(len(words)), parent)
    leaves = leaves[np.argsort(source[leaves], kind="stable")]
    sentences = Level.from_lengths(length[leaves])
    order = np.empty(sentences.total, np.int64)
    nodes, positions = leaves, sentences.offsets[1:] - 1
    while len(nodes):
        order[positions] = nodes
        has_parent = parent[nodes] >= 0
        nodes, positions = parent[nodes[has_parent]], positions[has_parent] - 1
    counts = np.bincount(source[leaves], minlength=steps[0].lod[0].count)
    lod = LoD((Level.from_lengths(counts), sentences))
    chosen = to_device(order, words.device)
    return Ragged(words[chosen], lod), Ragged(values[chosen], lod)


def _prefix_tree(steps: list[Ragged]) -> tuple[Indices, Indices, Indices]:
    """For the candidates of all steps: the one before or -1, the source, and the length so far."""
    by_step = Level.from_lengths([step.lod[1].total for step in steps])
    parents = [np.full(by_step.lengths[0], -1)]
    for step, start, count in zip(steps[1:], by_step.offsets, by_step.lengths):
        require(step.lod[1].count == count, "a step needs a prefix for each candidate of the last")
        parents.append(start + step.lod[1].segment_ids)
    sources = [step.lod[0].segment_ids[step.lod[1].segment_ids] for step in steps]
    return np.concatenate(parents), np.concatenate(sources), by_step.segment_ids + 1
