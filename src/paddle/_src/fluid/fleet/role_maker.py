"""Tell a process what it is in its job."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.transpiler.distribute_transpiler import endpoints_in
from paddle._src.refusals import unsupported
from refluid.errors import EnforceNotMet
from refluid.runtime.distributed import Job, Worker, worker_of

__all__ = [
    "GeneralRoleMaker",
    "MPISymetricRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedCollectiveRoleMaker",
    "UserDefinedRoleMaker",
]
_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "max": np.max, "min": np.min}


class Role:
    WORKER = 1
    SERVER = 2


class RoleMakerBase:
    """A subclass settles the role in `generate_role`, or when it is made."""

    def __init__(self) -> None:
        self._role = Role.WORKER
        self._current_id = 0
        self._worker_num = 1
        self._worker_endpoints: list[str] = []
        self._server_endpoints: list[str] = []

    def generate_role(self) -> None:
        """Settle the role, if that is still to be done."""

    def is_worker(self) -> bool:
        self.generate_role()
        return self._role == Role.WORKER

    def is_server(self) -> bool:
        return not self.is_worker()

    def is_first_worker(self) -> bool:
        return self.is_worker() and self._current_id == 0

    def worker_index(self) -> int:
        self.generate_role()
        return self._current_id

    server_index = worker_index

    def worker_num(self) -> int:
        self.generate_role()
        return self._worker_num

    def get_trainer_endpoints(self) -> list[str]:
        self.generate_role()
        return self._worker_endpoints

    def get_pserver_endpoints(self) -> list[str]:
        self.generate_role()
        return self._server_endpoints

    def to_string(self) -> str:
        role = "worker" if self.is_worker() else "server"
        return (
            f"{role} {self._current_id} of a job with the workers {self._worker_endpoints} "
            f"and the servers {self._server_endpoints}"
        )

    def barrier_worker(self) -> None:
        """Wait for the other workers, and take over what they learn meanwhile."""
        if worker := self._worker():
            worker.wait()

    # Servers have nothing to do that a worker could wait for.
    barrier_all = barrier_worker

    def all_gather(self, input: Any) -> list[Any]:
        """Each worker's number, or array of the same shape, as plain numbers and lists."""
        return self._gathered(input).tolist()

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fill `output` with the sum, max or min of all workers' arrays."""
        if mode not in _REDUCTIONS:
            raise ValueError(f"mode is one of {list(_REDUCTIONS)}, not {mode!r}")
        output[:] = _REDUCTIONS[mode](self._gathered(input), axis=0)

    def _gathered(self, numbers: Any) -> np.ndarray:
        own = np.array(numbers, order="C")
        if not (worker := self._worker()):
            return own[None]
        # As bytes, since the backends lack several types, such as the unsigned ones.
        with worker.active_group() as group:
            rows = group.all_gather(torch.from_numpy(own.reshape(-1).view(np.uint8))).numpy()
        return rows.view(own.dtype).reshape(len(rows), *own.shape)

    def _worker(self) -> Worker | None:
        """None for a server, and for a worker that is alone."""
        servers = self.get_pserver_endpoints()
        if self.is_server() or not (servers or self.worker_num() > 1):
            return None
        host = (servers or self.get_trainer_endpoints())[0]
        return worker_of(Job(host, self.worker_index(), self.worker_num(), len(servers)))

    def _settle(
        self,
        role: int,
        index: int,
        worker_num: int,
        workers: Sequence[str] = (),
        servers: Sequence[str] = (),
    ) -> None:
        if role not in (Role.WORKER, Role.SERVER):
            raise TypeError(f"role must be Role.WORKER or Role.SERVER, not {role!r}")
        kind, count = ("workers", worker_num) if role == Role.WORKER else ("servers", len(servers))
        if not 0 <= index < count:
            raise ValueError(f"this process has the id {index}, but there are {count} {kind}")
        self._role, self._current_id, self._worker_num = role, index, worker_num
        self._worker_endpoints, self._server_endpoints = list(workers), list(servers)


class PaddleCloudRoleMaker(RoleMakerBase):
    """Reads the role from the environment, as a launcher leaves it."""

    def __init__(self, is_collective: bool = False) -> None:
        super().__init__()
        self._is_collective = is_collective
        self._role_is_generated = False

    def generate_role(self) -> None:
        if not self._role_is_generated:
            (self._read_collective if self._is_collective else self._read_with_servers)()
            self._role_is_generated = True

    def _read_collective(self) -> None:
        """A script that no launcher started is the only worker."""
        alone = os.environ.get("PADDLE_TRAINERS_NUM", "1") == "1"
        workers = endpoints_in(_setting("PADDLE_TRAINER_ENDPOINTS", "127.0.0.1:6170" * alone))
        self._settle(Role.WORKER, int(_setting("PADDLE_TRAINER_ID", "0")), len(workers), workers)

    def _read_with_servers(self) -> None:
        servers = endpoints_in(_setting("PADDLE_PSERVERS_IP_PORT_LIST"))
        (count, workers), role = self._trainers(), _setting("TRAINING_ROLE")
        if role == "TRAINER":
            self._settle(Role.WORKER, int(_setting("PADDLE_TRAINER_ID")), count, workers, servers)
        elif role == "PSERVER":
            self._settle(Role.SERVER, self._server_id(servers), count, workers, servers)
        else:
            raise ValueError(f"TRAINING_ROLE is TRAINER or PSERVER, not {role!r}")

    def _trainers(self) -> tuple[int, list[str]]:
        """How many there are, and the endpoints that are known."""
        return int(_setting("PADDLE_TRAINERS_NUM")), []

    def _server_id(self, servers: list[str]) -> int:
        own = f"{_setting('POD_IP')}:{_setting('PADDLE_PORT')}"
        if own not in servers:
            raise ValueError(f"POD_IP:PADDLE_PORT is {own}, which is not among {servers}")
        return servers.index(own)


class GeneralRoleMaker(PaddleCloudRoleMaker):
    """The same, from `PADDLE_TRAINER_ENDPOINTS` and, if it is set, `PADDLE_PSERVER_ID`.

    The processes meet at the first server, so the keywords that name another meeting place
    (`path`, `hdfs_name`, `hdfs_ugi`, `http_ip_port`) or time it have no effect.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()

    def server_num(self) -> int:
        return len(self.get_pserver_endpoints())

    def get_local_endpoint(self) -> str:
        own = self.get_trainer_endpoints() if self.is_worker() else self.get_pserver_endpoints()
        return own[self._current_id]

    def _trainers(self) -> tuple[int, list[str]]:
        workers = endpoints_in(_setting("PADDLE_TRAINER_ENDPOINTS"))
        return len(workers), workers

    def _server_id(self, servers: list[str]) -> int:
        return int(os.environ.get("PADDLE_PSERVER_ID") or super()._server_id(servers))


class MPISymetricRoleMaker(RoleMakerBase):
    """Not offered. It can be imported and subclassed."""

    @unsupported("MPISymetricRoleMaker: refluid does not use MPI. Use PaddleCloudRoleMaker")
    def __init__(self) -> None:
        """Not offered."""


class UserDefinedRoleMaker(RoleMakerBase):
    """A worker or a server, as the script says."""

    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self._settle(role, current_id, worker_num, servers=endpoints_in(server_endpoints or ()))


class UserDefinedCollectiveRoleMaker(RoleMakerBase):
    """One of the workers at these endpoints."""

    def __init__(self, current_id: int = 0, worker_endpoints: Sequence[str] | None = None) -> None:
        super().__init__()
        workers = endpoints_in(worker_endpoints or ())
        self._settle(Role.WORKER, current_id, len(workers), workers)


def _setting(name: str, default: str = "") -> str:
    value = os.environ.get(name, "").strip() or default
    if not value:
        raise EnforceNotMet(
            f"the environment variable {name} is not set. Start the script with "
            "python -m paddle.distributed.launch, or launch_ps for parameter servers."
        )
    return value
