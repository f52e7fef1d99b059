"""Shards a reader's batches among the processes of a training job."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from paddle._src.distributed.environment import adopt_torchrun


def distributed_batch_reader(
    batch_reader: Callable[[], Iterable[Any]],
) -> Callable[[], Iterator[Any]]:
    """This trainer's batch from each round. A last round that is too short for all is dropped."""
    adopt_torchrun()
    trainers = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
    trainer = int(os.environ.get("PADDLE_TRAINER_ID", "0"))
    if not 0 <= trainer < trainers:
        raise ValueError(f"PADDLE_TRAINER_ID is {trainer}, but PADDLE_TRAINERS_NUM is {trainers}")

    def reader() -> Iterator[Any]:
        for batches in zip(*[iter(batch_reader())] * trainers):
            yield batches[trainer]

    return reader
