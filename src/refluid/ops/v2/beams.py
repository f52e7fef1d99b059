"""The beam search of `paddle.v2`, in which a finished path gives up its place in the beam.

A row of Paths is a sample's number, a score and the words so far, then -1. Live paths come first.
Floors has, for each sample, the lowest score that a finished path was seen to have.
"""

import numpy as np
import torch
from torch import Tensor

from refluid.core.primitive import operator
from refluid.core.transfers import to_device
from refluid.core.values import Ragged
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.ops.control_flow.selection import item_count

_SAMPLE, _SCORE, _WORDS = range(3)
_STATE = (
    VarSpec((-1, -1), VarType.FP64),
    VarSpec((-1,), VarType.FP64),
    VarSpec((-1, 1), VarType.INT64),
    VarSpec((-1, 1), VarType.INT64),
)


@operator("X -> Paths, Floors, Words, Samples", infer=lambda: _STATE, no_grad=True)
def v2_beam_start(
    x: Ragged | None, *, bos_id: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """An empty path for each sample in X, or for just one."""
    samples = torch.arange(item_count(x) if x else 1, device=device)[:, None]
    paths = torch.cat([samples, torch.zeros_like(samples)], 1).double()
    return paths, paths.new_zeros(len(paths)), torch.full_like(samples, bos_id), samples


@operator(
    "Probs, Paths, Floors -> PathsOut, FloorsOut, Words, Samples, Parents, Running",
    infer=lambda: (*_STATE, _STATE[-1], VarSpec((1,), VarType.BOOL)),
    no_grad=True,
)
def v2_beam_step(
    probs: Tensor, paths: Tensor, floors: Tensor, *, beam_size: int, eos_id: int, max_length: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Extend each live path, which has a row of Probs, by its best words.

    Words, Samples and Parents give each surviving path's last word, its sample and its old row.
    """
    top_probs, words = probs.topk(min(beam_size, probs.shape[1]))
    table, lowest = paths.numpy(force=True), floors.numpy(force=True).copy()
    parents = np.repeat(np.arange(len(probs)), words.shape[1])
    extended = np.column_stack([table[parents], words.numpy(force=True).ravel()])
    extended[:, _SCORE] += top_probs.double().log().numpy(force=True).ravel()
    possible = np.isfinite(extended[:, _SCORE])
    ends = (extended[:, -1] == eos_id) | (extended.shape[1] - _WORDS >= max_length)
    earlier = np.pad(table[len(probs) :], [(0, 0), (0, 1)], constant_values=-1)
    done = np.concatenate([earlier, extended[ends & possible]])

    live = np.flatnonzero(~ends & possible)
    live = live[_top_k_per_sample(extended[live], beam_size)[0]]
    sample_ids, scores = _sample_ids(extended[live]), extended[live, _SCORE]
    best, worst = np.full(len(lowest), -np.inf), np.full(len(lowest), np.inf)
    np.maximum.at(best, sample_ids, scores)
    np.minimum.at(worst, sample_ids, scores)
    worst[np.isinf(worst)] = -np.inf
    done = done[done[:, _SCORE] >= worst[_sample_ids(done)]]
    np.minimum.at(lowest, _sample_ids(done), done[:, _SCORE])
    settled = (np.bincount(_sample_ids(done), minlength=len(lowest)) >= beam_size) & (
        lowest >= best
    )
    live = live[~settled[sample_ids]]

    def column(values: np.ndarray) -> Tensor:
        return words.new_tensor(values.astype(np.int64)).view(-1, 1)

    return (
        paths.new_tensor(np.concatenate([extended[live], done])),
        floors.new_tensor(lowest),
        column(extended[live, -1]),
        column(extended[live, _SAMPLE]),
        column(parents[live]),
        words.new_full([1], len(live) > 0, dtype=torch.bool),
    )


def _beam_results_shape(*, count: int) -> tuple[VarSpec, VarSpec]:
    return VarSpec((-1, 1), VarType.INT64, lod_level=1), VarSpec((-1, count), VarType.FP32)


@operator("Paths, Floors -> Ids, Scores", infer=_beam_results_shape, no_grad=True)
def v2_beam_results(paths: Tensor, floors: Tensor, *, count: int) -> tuple[Ragged, Tensor]:
    """Each sample's best paths. Of several, each is its length, its words and -1.

    The score of a result that a sample lacks is minus infinity.
    """
    table = paths.numpy(force=True)
    chosen, ranks = _top_k_per_sample(table, count)
    table = table[chosen]
    scores = np.full((len(floors), count), -np.inf, np.float32)
    scores[_sample_ids(table), ranks] = table[:, _SCORE]
    words = table[:, _WORDS:].astype(np.int64)
    used = words >= 0
    if count > 1:
        words = np.column_stack([used.sum(1), words, np.full(len(words), -1)])
        used = np.pad(used, [(0, 0), (1, 1)], constant_values=True)
    lengths = np.bincount(_sample_ids(table), used.sum(1), len(floors))
    ids = to_device(words[used][:, None], paths.device)
    return Ragged(ids, LoD([Level.from_lengths(lengths)])), torch.as_tensor(scores).to(paths.device)


def _sample_ids(table: np.ndarray) -> np.ndarray:
    return table[:, _SAMPLE].astype(np.int64)


def _top_k_per_sample(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each sample's `count` best paths, best first, and their ranks."""
    order = np.lexsort((-table[:, _SCORE], table[:, _SAMPLE]))
    ranks = Level.from_lengths(np.bincount(_sample_ids(table))).positions
    return order[ranks < count], ranks[ranks < count]
