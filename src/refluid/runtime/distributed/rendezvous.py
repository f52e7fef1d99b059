"""Connects the processes of a job, through a TCPStore and Gloo or NCCL groups.

The groups are not registered with torch.distributed, so a script may have its own as well.
"""

import atexit
import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed

from refluid.compiler import CPU
from refluid.errors import ClusterError
from refluid.runtime.distributed.job import TIMEOUT_VARIABLE, Job, timeout

# What the type stubs say of the groups is incomplete.
dist: Any = torch.distributed
_NO_TIMEOUT = timedelta(days=3650)


class ProcessGroup:
    """Some processes of a job, all of which make the same calls."""

    def __init__(self, group: Any, ranks: tuple[int, ...]) -> None:
        self._group = group
        self.ranks = ranks

    def all_reduce_async(self, tensor: torch.Tensor) -> Any:
        """Replace a tensor by the sum of everyone's. The result has a `wait`."""
        return self._group.allreduce([tensor])

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """Everyone's tensor, along a new first axis. All have the same shape."""
        gathered = tensor.new_empty(len(self.ranks), *tensor.shape)
        self._group.allgather([list(gathered)], [tensor]).wait()
        return gathered

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = self.ranks.index(root)
        self._group.broadcast([tensor], options).wait()

    def all_to_all(self, tensor: torch.Tensor, counts: list[int]) -> torch.Tensor:
        """Send each rank its count of the rows, in order. Returns the rows received."""
        incoming = self.all_gather(torch.tensor(counts))[:, self._group.rank()].tolist()
        received = tensor.new_empty(sum(incoming), *tensor.shape[1:])
        self._group.alltoall_base(received, tensor, incoming, counts).wait()
        return received

    def final_barrier(self) -> None:
        """A barrier without a time-out, which fails if a process is lost."""
        options = dist.BarrierOptions()
        options.timeout = _NO_TIMEOUT
        work = self._group.barrier(options)
        # Ctrl-C cannot interrupt `wait`.
        while not work.is_completed():
            time.sleep(0.05)
        work.wait()


class Rendezvous:
    """One process's connections, which are made when first needed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._timeout = timeout()
        self._store: Any = None
        self._groups: dict[tuple[tuple[int, ...], torch.device], ProcessGroup] = {}
        self.failure: str | None = None
        self._in_flight = False
        atexit.register(self._destroy_groups, os.getpid())

    def _destroy_groups(self, process: int) -> None:
        """Join the groups' threads: one that frees a tensor as Python shuts down would abort it."""
        # After a failure or Ctrl-C, they may still be waiting for the others.
        if os.getpid() == process and not self._in_flight:
            self._groups.clear()

    @contextmanager
    def error_context(self) -> Iterator[None]:
        """Explain a lost connection or a time-out, after which nothing more can be exchanged."""
        if self.failure:
            raise ClusterError(self.failure)
        self._in_flight = True
        try:
            yield
            self._in_flight = False
        except (RuntimeError, OSError) as error:
            cause = str(error).partition("\n")[0][:300]
            self.failure = (
                f"{self.job} lost the job at {self.job.endpoint}: another process has ended, or "
                f"gave no answer for {self._timeout.total_seconds():g} s ({TIMEOUT_VARIABLE}). "
                f"Start the job again from its last checkpoint.\n  cause: {cause}"
            )
            raise ClusterError(self.failure) from None

    def process_group(self, members: Iterable[int], device: torch.device = CPU) -> ProcessGroup:
        """The group of these ranks, for tensors on a device. Only its members ask for it."""
        ranks = tuple(members)
        if (ranks, device) not in self._groups:
            self._store = self._store or self._connect()
            store = dist.PrefixStore(f"{device.type}{ranks}", self._store)
            backend, options = self._nccl() if device.type == "cuda" else self._gloo()
            options._timeout = self._timeout
            group = backend(store, ranks.index(self.job.rank), len(ranks), options)
            self._groups[ranks, device] = ProcessGroup(group, ranks)
        return self._groups[ranks, device]

    def world(self) -> ProcessGroup:
        return self.process_group(range(self.job.workers + self.job.servers))

    def _connect(self) -> Any:
        host, port = self.job.address
        torchruns = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and (
            os.environ.get("MASTER_PORT") == str(port)
        )
        hosts = self.job.rank == self.job.host_rank and not torchruns
        store = dist.TCPStore(
            host,
            port,
            is_master=hosts,
            timeout=self._timeout,
            wait_for_workers=False,
            # Left to itself, the store would listen on every interface.
            master_listen_fd=self._listen() if hosts else None,
        )
        # torchrun's store outlives a failed attempt.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return dist.PrefixStore(f"refluid/{attempt}", store)

    def _listen(self) -> int:
        try:
            family, address = _resolve(self.job.address)
            return socket.create_server(address, family=family).detach()
        except OSError as error:
            raise ClusterError(
                f"{self.job} cannot listen on {self.job.endpoint}: {error}"
            ) from None

    def _gloo(self) -> tuple[Any, Any]:
        backend = dist.ProcessGroupGloo
        options = backend._Options()
        if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
            options._devices = [backend.create_device(interface=i) for i in interfaces.split(",")]
        else:
            options._devices = [backend.create_device(hostname=_own_address(self.job.address))]
        return backend, options

    @staticmethod
    def _nccl() -> tuple[Any, Any]:
        if not dist.is_nccl_available():
            raise ClusterError("workers on GPUs need a build of PyTorch with NCCL")
        return dist.ProcessGroupNCCL, dist.ProcessGroupNCCL.Options()


def _resolve(address: tuple[str, int]) -> tuple[socket.AddressFamily, Any]:
    """IPv4 is preferred."""
    family, *_, resolved = min(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
    return family, resolved


def _own_address(peer: tuple[str, int]) -> str:
    """This machine's address on the route to a peer. Nothing is sent."""
    family, address = _resolve(peer)
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return probe.getsockname()[0]
