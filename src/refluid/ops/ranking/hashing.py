"""Hashes rows of ids with XXH64, all rows at once."""

import numpy as np
from torch import Tensor

from refluid.core.dtypes import ints
from refluid.core.primitive import operator
from refluid.core.shapes import require_shape
from refluid.core.transfers import to_device, to_host
from refluid.errors import require
from refluid.ir import VarSpec

_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def _hash_shape(x: VarSpec, *, num_hash: int, mod_by: int) -> VarSpec:
    require_shape("X", ints(x).shape, (-1, -1))
    require(num_hash > 0 and mod_by > 0, "num_hash and the hash size must be positive")
    return x.with_shape(x.shape[0], num_hash, 1)


@operator("X -> Out", infer=_hash_shape, lod_from="X", no_grad=True)
def hash_(x: Tensor, *, num_hash: int = 1, mod_by: int = 100_000) -> Tensor:
    """The hash of each row's bytes with the seeds 0, 1 and so on, modulo `mod_by`."""
    rows = np.ascontiguousarray(to_host(x).numpy())
    hashes = _xxh64(rows.view(np.uint32), np.arange(num_hash, dtype=np.uint64)) % mod_by
    return to_device(hashes.astype(rows.dtype)[:, :, None], x.device)


def _xxh64(words: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """[rows, seeds], for rows of 32-bit words."""
    size, halves = 4 * words.shape[1], words.T[:, :, None].astype(np.uint64)
    lanes = [low | high << 32 for low, high in zip(halves[::2], halves[1::2])]
    seeds = np.tile(seeds, (len(words), 1))
    striped = size // 32 * 4
    if striped:
        sums = [seeds + _P1 + _P2, seeds + _P2, seeds, seeds - _P1]
        for index, lane in enumerate(lanes[:striped]):
            sums[index % 4] = _round(sums[index % 4], lane)
        state = np.add.reduce([_rotated(*pair) for pair in zip(sums, (1, 7, 12, 18))])
        for each in sums:
            state = (state ^ _round(0, each)) * _P1 + _P4
    else:
        state = seeds + _P5
    state = state + size
    for lane in lanes[striped:]:
        state = _rotated(state ^ _round(0, lane), 27) * _P1 + _P4
    if size % 8:
        state = _rotated(state ^ halves[-1] * _P1, 23) * _P2 + _P3
    state = (state ^ state >> 33) * _P2
    state = (state ^ state >> 29) * _P3
    return state ^ state >> 32


def _round(state: np.ndarray | int, lane: np.ndarray) -> np.ndarray:
    return _rotated(state + lane * _P2, 31) * _P1


def _rotated(x: np.ndarray, bits: int) -> np.ndarray:
    return x << bits | x >> 64 - bits
