"""Stand-ins for `torch.cuda`'s graphs, streams and generator, on the devices of `simulated_gpu`.

As on a GPU, a capture computes nothing and draws no random numbers, and its results are garbage
until a replay. A replay repeats the calls on the same memory with the same scalars, and runs none
of the Python that made them. It fails if memory from outside the capture has been freed.
"""

import weakref
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

import simulated_gpu
from simulated_gpu import mapped, tensors_in, thread


class Address:
    """Where a tensor lay when a call was captured. It does not keep the memory."""

    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        assert self.storage() is not None, "the graph uses memory that has been freed"
        return torch.empty(0, dtype=self.dtype).set_(self.storage(), *self.layout)


class Call(NamedTuple):
    function: object
    arguments: object
    results: list


class Pool:
    def __init__(self):
        self.graphs = weakref.WeakSet()


alive = weakref.WeakSet()


class Graph:
    def __init__(self):
        self.calls, self.memory, self.overwritten, self.refused = [], {}, [], None
        alive.add(self)

    def capture_begin(self, pool=None, capture_error_mode="global"):
        assert not thread.capture and getattr(thread, "stream", None), "it needs a side stream"
        assert pool is None or pool.graphs, "the pool has ended"
        self._pool, self._random_state = pool or Pool(), torch.get_rng_state()
        self._pool.graphs.add(self)
        thread.capture = self

    def refuse(self, what):
        self.refused = what
        raise RuntimeError(f"CUDA error: {what} is not permitted when a stream is capturing")

    def record(self, function, args, kwargs, written):
        """It does run, for the shapes of the results. `capture_end` takes that back."""
        given = {id(x.untyped_storage()) for x in _dense((args, kwargs))}
        for storage in (x.untyped_storage() for x in written):
            if id(storage) not in self.memory:
                self.overwritten.append((storage, storage.clone()))
        results = function(*args, **kwargs)
        made = [x if id(x.untyped_storage()) not in given else None for x in _dense(results)]
        self.memory |= {id(x.untyped_storage()): x.untyped_storage() for x in made if x is not None}
        places = [None if x is None else Address(x) for x in made]
        self.calls.append(Call(function, mapped(torch.Tensor, _address, (args, kwargs)), places))
        return results

    def capture_end(self):
        thread.capture = None
        with _disable_current_modes():
            for storage, before in reversed(self.overwritten):
                storage.copy_(before)
            self.overwritten.clear()
            self._spoil()
        torch.set_rng_state(self._random_state)
        if self.refused:
            raise RuntimeError("CUDA error: the capture was invalidated")

    def _spoil(self):
        for storage in self.memory.values():
            storage.fill_(255)  # NaN, or -1

    def pool(self):
        return self._pool

    def replay(self):
        simulated_gpu.calls.append("graph")
        with _disable_current_modes(), torch.no_grad():
            for graph in self._pool.graphs:  # They share their memory.
                graph._spoil()
            for function, arguments, places in self.calls:
                args, kwargs = mapped(Address, Address.tensor, arguments)
                for place, result in zip(places, _dense(function(*args, **kwargs)), strict=True):
                    if place:
                        place.tensor().copy_(result)


def _dense(nested):
    tensors = tensors_in(nested)
    return [y for x in tensors for y in ((x._indices(), x._values()) if x.is_sparse else (x,))]


def _address(value):
    if value.is_sparse:
        return value
    # A launch takes a number of the host by value.
    return Address(value) if hasattr(value.untyped_storage(), "on_device") else value.clone()


class Stream:
    """All work is done at once, so there is nothing to order."""

    def __init__(self, device=None, priority=0):
        pass

    def synchronize(self):
        pass

    def wait_stream(self, other):
        pass


@contextmanager
def _on_stream(stream):
    thread.stream = stream
    try:
        yield
    finally:
        thread.stream = None


def _synchronize(device=None):
    simulated_gpu.waits.append(("synchronize",))


def install(monkeypatch):
    default_stream = Stream()
    stand_ins = {
        "CUDAGraph": Graph,
        "Stream": Stream,
        "stream": _on_stream,
        "current_stream": lambda device=None: default_stream,
        "synchronize": _synchronize,
        "get_rng_state": lambda device: torch.get_rng_state(),
        "set_rng_state": lambda state, device: torch.set_rng_state(state),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
