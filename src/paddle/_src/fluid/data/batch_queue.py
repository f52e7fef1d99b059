"""The queue into which a script pushes the batches of a reader variable itself."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator

from refluid.errors import EnforceNotMet
from refluid.runtime import LoDTensor

Batch = list[LoDTensor]


class BatchQueue(Iterator[Batch]):
    """A bounded, blocking queue. Iteration ends when it is closed and empty."""

    def __init__(self, capacity: int, batches: Iterable[Batch] = ()) -> None:
        self.closed = False
        self._killed = False
        self._capacity = max(capacity, 1)
        self._batches = deque(batches)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._batches)

    def push(self, batch: Batch) -> bool:
        """Wait for room and add the batch. False if the queue was closed first."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or len(self) < self._capacity)
            if not self.closed:
                self._batches.append(batch)
                self._changed.notify_all()
            return not self.closed

    def __next__(self) -> Batch:
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self._batches)
            if self._killed:
                raise EnforceNotMet("the reader's queue was killed")
            if not self._batches:
                raise StopIteration
            self._changed.notify_all()
            return self._batches.popleft()

    def close(self, kill: bool = False) -> None:
        with self._changed:
            self.closed, self._killed = True, self._killed or kill
            self._changed.notify_all()
