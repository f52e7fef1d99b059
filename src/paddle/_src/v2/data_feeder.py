"""Turns a list of samples into arrays with LoD."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from paddle._src.v2.data_type import DataType, InputType
from refluid.core.values import Ragged
from refluid.errors import FeedError, near_match
from refluid.ir import Level, LoD


def feed_names(name: str, kind: InputType) -> list[str]:
    """The arrays of a data layer. Sparse rows are columns, with a LoD level of their own."""
    return [name, f"{name}@entries"] if kind.type == DataType.SparseValue else [name]


class DataFeeder:
    """`feeding` gives each data layer's place in a sample, as a dict or as a list of names.

    `frames` has the height and width that images of more than one axis must have. An integer may
    be -1, which a table skips, unless its data layer is one of the `labels`.
    """

    def __init__(
        self,
        data_types: Sequence[tuple[str, InputType]],
        feeding: Any = None,
        frames: Mapping[str, tuple[int, int]] | None = None,
        labels: Collection[str] = (),
    ) -> None:
        self.data_types = list(data_types)
        if feeding is None:
            feeding = [name for name, _ in self.data_types]
        if not isinstance(feeding, Mapping):
            feeding = {name: position for position, name in enumerate(feeding)}
        for name, _ in self.data_types:
            if name not in feeding:
                raise FeedError(
                    f"feeding lacks the data layer {name!r}.{near_match(name, feeding)}"
                )
        self.feeding = feeding
        self._frames, self._labels = frames or {}, labels

    def convert(self, dat: Sequence[Any], argument: Any = None) -> dict[str, Ragged]:
        """A feed for a Fluid program. It is added to the dict `argument`, if there is one."""
        feed = {} if argument is None else argument
        for name, kind in self.data_types:
            position = self.feeding[name]
            try:
                items = [sample[position] for sample in dat]
            except (IndexError, KeyError, TypeError):
                raise FeedError(
                    f"a sample has no column {position} for the data layer {name!r}: "
                    "the input is a list of samples, each a tuple"
                ) from None
            try:
                arrays, lod = _converted(items, kind, self._frames.get(name), name in self._labels)
            except (OverflowError, TypeError, ValueError) as error:
                raise FeedError(f"the data for {name!r} does not fit {kind}: {error}") from None
            for key, array in zip(feed_names(name, kind), arrays):
                feed[key] = Ragged(torch.from_numpy(array), lod)
        return feed

    __call__ = convert


def _converted(
    items: list[Any], kind: InputType, frame: tuple[int, int] | None, is_label: bool
) -> tuple[list[np.ndarray], LoD]:
    levels = []
    is_sparse = kind.type in (DataType.SparseNonValue, DataType.SparseValue)
    for _ in range(kind.seq_type + is_sparse):
        levels.append(Level.from_lengths([len(item) for item in items]))
        items = list(chain.from_iterable(items))
    if kind.type == DataType.Dense:
        return [_dense(items, kind.dim, frame)], LoD(levels)
    if kind.type == DataType.SparseValue:
        columns, entries = zip(*items, strict=True) if items else ((), ())
        return [_integers(columns, 0, kind.dim), _dense(entries, 1, None)], LoD(levels)
    # The original never read a range of 1, so programs declare it for positions and the like.
    limit = 2**31 if kind.dim == 1 and not is_sparse else kind.dim
    return [_integers(items, 0 if is_sparse or is_label else -1, limit)], LoD(levels)


def _dense(items: Sequence[Any], width: int, frame: tuple[int, int] | None) -> np.ndarray:
    array = np.array(items, np.float32)
    if array.size != len(items) * width:
        raise ValueError(f"an item has {array[0].size} numbers")
    if frame and array.ndim > 2 and array.shape[-2:] != tuple(frame):
        raise ValueError(
            f"the images are {array.shape[-2:]}, but the network was built for {tuple(frame)}. "
            "Give the data layer their height and width"
        )
    return array.reshape(len(items), width)


def _integers(items: Sequence[Any], least: int, limit: int) -> np.ndarray:
    given = np.array(items)
    if given.size != len(items) or given.dtype.kind not in "biuf":
        raise ValueError("an item is not one integer")
    if (wrong := (given < least) | ~(given < limit) | (given != np.floor(given))).any():
        raise ValueError(f"{given[wrong][0]} is not an integer from 0 to {limit - 1}")
    return given.astype(np.int64).reshape(-1, 1)
