"""The memory that all graphs on one device share, and the stream that captures them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

import torch

from refluid.core.collection import without_gc


class GraphPool:
    """Any graph overwrites the results of another, so `lock` is held until they are copied."""

    def __init__(self, device: torch.device) -> None:
        self.lock = threading.RLock()
        self._device = device
        self._graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()
        self._capture_stream: torch.cuda.Stream | None = None
        self._last_stream: torch.cuda.Stream | None = None

    @contextmanager
    def capturing(self) -> Iterator[torch.cuda.CUDAGraph]:
        """As `torch.cuda.graph`, which stays on its own stream if a capture fails."""
        graph = torch.cuda.CUDAGraph()
        # A pool ends with its last graph, and its handle must not be used after that.
        sibling = next(iter(self._graphs), None)
        pool = sibling.pool() if sibling else None
        # The allocator reuses a block only on the stream that it was made for.
        stream = self._capture_stream = self._capture_stream or torch.cuda.Stream(self._device)
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        # Collecting an old graph in mid-capture would spoil the capture.
        with without_gc(), torch.cuda.stream(stream), _own_cublas_workspace():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                yield graph
            finally:
                graph.capture_end()
        self._graphs.add(graph)

    def follow_last_use(self) -> None:
        """Order this thread's stream after the one that last used the memory."""
        stream = torch.cuda.current_stream(self._device)
        if self._last_stream not in (None, stream):
            stream.wait_stream(self._last_stream)
        self._last_stream = stream


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """Have it allocated in the pool, as Inductor does: the shared one may be freed."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


_pools: dict[torch.device, GraphPool] = {}


def pool_of(device: torch.device) -> GraphPool:
    return _pools.setdefault(device, GraphPool(device))
