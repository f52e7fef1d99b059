"""Makes LoDTensors to feed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.errors import FeedError
from refluid.runtime import LoDTensor


@accepts_earlier(renamed={"lod": "recursive_seq_lens"})
def create_lod_tensor(
    data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: object
) -> LoDTensor:
    """Rows with their sequence lengths. A list of sequences of numbers becomes one column.

    >>> create_lod_tensor([[4, 5], [6]], [[2, 1]], None).lod()
    [[0, 2, 3]]
    """
    tensor = LoDTensor(recursive_seq_lens)
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        if [lengths] != tensor.recursive_sequence_lengths():
            raise FeedError(f"the sequences have lengths {lengths}, not {recursive_seq_lens}")
        data = np.array([item for sequence in data for item in sequence])[..., None]
    elif not isinstance(data, np.ndarray | LoDTensor):
        raise TypeError(f"data must be a list, an array or a LoDTensor, not {type(data).__name__}")
    tensor.set(data)
    tensor.value.lod.check_rows(tensor.shape()[0])
    return tensor


@accepts_earlier(renamed={"lod": "recursive_seq_lens"})
def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]],
    base_shape: Sequence[int],
    place: object,
    low: int,
    high: int,
) -> LoDTensor:
    """Sequences of random int64 rows, from `low` to `high` inclusive."""
    shape = (sum(recursive_seq_lens[-1]), *base_shape)
    return create_lod_tensor(
        np.random.randint(low, high + 1, shape, "int64"), recursive_seq_lens, place
    )
