"""Beam search. Its bookkeeping is small and irregular, so it is done on the host."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from refluid.core.checks import check_indices
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device
from refluid.core.values import Ragged, TensorArray
from refluid.errors import EnforceNotMet, require
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ir.lod import Indices

Scores = NDArray[np.floating]


def _beam_search_shape(pre_ids: VarSpec, pre_scores: VarSpec) -> tuple[VarSpec, VarSpec, VarSpec]:
    ids, scores = (VarSpec(each.shape, each.dtype) for each in (pre_ids, pre_scores))
    return ids, scores, VarSpec(pre_ids.shape[:1], VarType.INT32)


@operator(
    "pre_ids, pre_scores, ids, scores -> selected_ids, selected_scores, parent_idx",
    infer=_beam_search_shape,
    no_grad=True,
)
def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Ragged,
    *,
    level: int = 0,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Ragged, Ragged, Tensor]:
    """Keep the best continuations of each source's prefixes, grouped by source and then prefix.

    A prefix that has ended only repeats itself. A source is dropped once its best have all ended.
    """
    require(beam_size > 0, "beam_size must be positive")
    sources = rows_by_source(scores, level)
    if not sources.total == pre_ids.numel() == pre_scores.numel():
        raise EnforceNotMet("pre_ids and pre_scores must hold one number for each row of scores")
    require(ids is None or ids.numel() == scores.rows.numel(), "ids and scores differ in size")
    table = scores.rows.unsqueeze(-1).flatten(1)
    if not is_accumulated:
        table = pre_scores.reshape(-1, 1) + table.log()
    ended = pre_ids.numpy(force=True).ravel() == end_id
    rows, columns, values = _row_candidates(table, ended, pre_scores, beam_size)
    source = sources.segment_ids[rows]
    best = _top_k_per_source(source, rows, values, beam_size)
    running = np.bincount(source[best], ~ended[rows[best]], sources.count) > 0
    best = best[running[source[best]]]
    best = best[np.argsort(rows[best], kind="stable")]
    rows, columns = rows[best], columns[best]
    words = columns if ids is None else ids.numpy(force=True).reshape(table.shape)[rows, columns]
    lod = LoD((sources, Level.from_lengths(np.bincount(rows, minlength=sources.total))))
    return (
        Ragged(pre_ids.new_tensor(np.where(ended[rows], end_id, words)[:, None]), lod),
        Ragged(pre_scores.new_tensor(values[best, None]), lod),
        pre_ids.new_tensor(rows, dtype=torch.int32),
    )


def rows_by_source(scores: Ragged, level: int) -> Level:
    if not 0 <= level < len(scores.lod):
        raise EnforceNotMet(f"level is {level}, but the LoD of scores has {len(scores.lod)} levels")
    scores.lod.check_rows(scores.rows.shape[0])
    return scores.lod.in_rows(level)


def _row_candidates(
    table: Tensor, ended: NDArray[np.bool_], pre_scores: Tensor, beam_size: int
) -> tuple[Indices, Indices, Scores]:
    """The row, column and score of each candidate that is among the best of its own row."""
    values = table.numpy(force=True)
    if table.shape[1] > beam_size:
        is_candidate = ~(values < table.topk(beam_size).values[:, -1:].numpy(force=True))
    else:
        is_candidate = np.ones(values.shape, dtype=bool)
    is_candidate[ended] = False
    is_candidate[ended, :1] = True
    rows, columns = is_candidate.nonzero()
    before = pre_scores.numpy(force=True).ravel()
    return rows, columns, np.where(ended[rows], before[rows], values[rows, columns])


def _top_k_per_source(source: Indices, rows: Indices, values: Scores, beam_size: int) -> Indices:
    """The positions of each source's best candidates, best first, with the original's ties.

    A later prefix wins a tie. Within a prefix the earlier candidate does, except for the beam's
    last place: that goes to the last of the tied, if no candidate that is kept comes after it.
    """
    order = np.lexsort((-rows, -values, source))
    groups = Level.from_lengths(np.bincount(source))
    starts = groups.offsets[:-1][groups.lengths > beam_size]
    if len(starts):
        differs = (np.diff(rows[order]) != 0) | (values[order[1:]] != values[order[:-1]])
        tie_ends = np.flatnonzero(np.append(differs, True))
        last = starts + beam_size - 1
        last_tied = order[tie_ends[np.searchsorted(tie_ends, last)]]
        latest = order[starts[:, None] + np.arange(beam_size)].max(axis=1)
        order[last] = np.where(last_tied > latest, last_tied, order[last])
    return order[groups.positions < beam_size]


def sentences_shape(ids: VarSpec, scores: VarSpec) -> tuple[VarSpec, VarSpec]:
    return VarSpec((-1,), ids.dtype, 2), VarSpec((-1,), scores.dtype, 2)


@operator(
    "Ids, Scores -> SentenceIds, SentenceScores",
    infer=sentences_shape,
    declares=False,
    no_grad=True,
)
def beam_search_decode(
    ids: TensorArray, scores: TensorArray, *, end_id: int
) -> tuple[Ragged, Ragged]:
    """Trace each source's last candidates back to the start, and give the sentences best first."""
    require(len(ids) == len(scores) > 0, "Ids and Scores must have the same steps, at least one")
    steps = [ids[step] for step in range(len(ids))]
    words, values = (torch.cat([x.reshape(-1) for x in each.tensors()]) for each in (ids, scores))
    require(len(words) == len(values), "Ids and Scores differ in size")
    sentence, position, source, final = _backtrack(steps)
    # Of the end marks that pad a finished sentence, one stays.
    wanted = (words.numpy(force=True)[position] != end_id) | (position == final[sentence])
    sentence, position = sentence[wanted], position[wanted]
    rank = np.argsort(np.lexsort((-values.numpy(force=True)[final], source)))[sentence]
    order = to_device(position[np.lexsort((position, rank))], words.device)
    counts = np.bincount(source, minlength=steps[0].lod[0].count), np.bincount(rank)
    lod = LoD(map(Level.from_lengths, counts))
    return Ragged(words[order], lod), Ragged(values[order], lod)


def check_steps(steps: list[Ragged]) -> None:
    for step in steps:
        if len(step.lod) != 2 or step.lod[0].count != steps[0].lod[0].count:
            raise EnforceNotMet("each step needs a LoD of two levels, over the same sources")
        step.lod.check_rows(step.rows.numel())


def _backtrack(steps: list[Ragged]) -> tuple[Indices, Indices, Indices, Indices]:
    """Each word's sentence and place, then each sentence's source and last word's place.

    A place counts through the candidates of all steps.
    """
    check_steps(steps)
    starts = Level.from_lengths([step.lod[1].total for step in steps]).offsets
    traced = np.zeros(steps[0].lod[0].count, dtype=bool)
    candidates = source = final = np.empty(0, dtype=np.int64)
    positions = []
    for (_, (sources, prefixes)), start in zip(reversed(steps), starts[-2::-1]):
        require((candidates < prefixes.total).all(), "a step has more prefixes than the last gave")
        owner = sources.segment_ids[prefixes.segment_ids]
        fresh = np.flatnonzero(~traced[owner])
        traced[owner] = True
        source, final = np.append(source, owner[fresh]), np.append(final, start + fresh)
        candidates = np.append(candidates, fresh)
        positions.append(start + candidates)
        candidates = prefixes.segment_ids[candidates]
    sentence = Level.from_lengths([len(each) for each in positions]).positions
    return sentence, np.concatenate(positions), source, final


def _gather_tree_shape(ids: VarSpec, parents: VarSpec) -> VarSpec:
    require_shape("Ids", ids.shape, (-1, -1, -1))
    require_shape("Parents", parents.shape, ids.shape)
    return ids


@operator("Ids, Parents -> Out", infer=_gather_tree_shape, no_grad=True)
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follow each beam back through its parents. Both inputs are [steps, batch, beams]."""
    require(ids.ndim == 3 and ids.shape == parents.shape, "both inputs need one shape, of rank 3")
    check_indices("Parents", parents[1:], ids.shape[2])
    beams = torch.arange(ids.shape[2], device=ids.device).expand(ids.shape).clone()
    for step in range(len(ids) - 1, 0, -1):
        beams[step - 1] = parents[step].gather(1, beams[step])
    return ids.gather(2, beams)
