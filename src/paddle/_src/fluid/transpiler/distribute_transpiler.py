"""Makes a program part of a job of several processes."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from paddle._src.fluid.framework import Program, default_main_program, default_startup_program
from paddle._src.fluid.transpiler.ps_dispatcher import RoundRobin
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import BlockDesc, ProgramDesc
from refluid.runtime.distributed import Job

__all__ = ["DistributeTranspiler", "DistributeTranspilerConfig"]


class DistributedMode:
    SYNC = 0
    ASYNC = 1
    HALF_ASYNC = 2
    GEO = 3


class ServerRuntimeConfig:
    """These only tuned the original's transport."""

    _rpc_send_thread_num = 12
    _rpc_get_thread_num = 12
    _rpc_prefetch_thread_num = 12


class DistributeTranspilerConfig:
    """`mode` is "pserver", "nccl2" or "collective". The last two need no servers."""

    mode = "pserver"
    collective_mode: str | None = None

    # Asking for asynchronous training gives a warning.
    sync_mode = True
    enable_dc_asgd = False
    geo_sgd_mode = False
    half_async = False
    runtime_split_send_recv = False

    # These only tuned the original's transport.
    completely_not_async = False
    geo_sgd_need_push_nums = 100
    hierarchical_allreduce_inter_nranks = 0
    min_block_size = 8192
    nccl_comm_num = 1
    print_log = False
    slice_var_up = True
    split_method: Any = RoundRobin
    use_hierarchical_allreduce = False
    wait_port = True


class DistributeTranspiler:
    """Each trainer keeps the whole model, and averages its gradients with the others' every step.

    The first parameter server is where they meet, and gives them their initial values.
    """

    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        self._job: Job | None = None

    def transpile(
        self,
        trainer_id: int,
        program: Program | None = None,
        pservers: str = "127.0.0.1:6174",
        trainers: int | str | Sequence[str] = 1,
        sync_mode: bool = True,
        startup_program: Program | None = None,
        current_endpoint: str = "127.0.0.1:6174",
    ) -> None:
        """`trainers` is their number in pserver mode, and otherwise their endpoints."""
        self.origin_program = program or default_main_program()
        self.startup_program = startup_program or default_startup_program()
        self.pserver_endpoints = endpoints_in(pservers) if self.config.mode == "pserver" else []
        job = self._described_job(int(trainer_id), trainers)
        if not 0 <= job.rank < job.workers:
            raise ValueError(f"trainer_id is {trainer_id}, but there are {job.workers} trainers")
        if self._asks_for_asynchrony(sync_mode):
            warnings.warn(
                "asynchronous training runs synchronously in refluid: each step applies the mean "
                "of all trainers' gradients.",
                stacklevel=2,
            )
        for var in self.origin_program.list_vars():
            if getattr(var, "is_distributed", False):
                raise Unsupported(f"is_distributed: refluid does not shard the table {var.name!r}")
        self._job, self.trainer_id, self.trainer_num = job, job.rank, job.workers
        if job.workers > 1 or job.servers:
            self.origin_program._job = self.startup_program._job = job
            self.startup_program._starts_job = True

    def get_trainer_program(self, wait_port: bool = True) -> Program:
        """The program that was transpiled. Trainers connect when they first run a program."""
        self._transpiled_job()
        return self.origin_program

    def get_pserver_program(self, endpoint: str) -> Program:
        """A program with the model's variables, whose run returns when the trainers finish."""
        job = self._transpiled_job()
        if endpoint not in self.pserver_endpoints:
            raise ValueError(f"{endpoint!r} is not one of the pservers {self.pserver_endpoints}")
        variables = self.origin_program.ir.all_vars()
        block = BlockDesc(vars={var.name: replace(var) for var in variables if var.persistable})
        program = Program.wrapping(ProgramDesc([block]), self.origin_program)
        program._job = replace(job, rank=job.workers + self.pserver_endpoints.index(endpoint))
        return program

    def get_startup_program(
        self,
        endpoint: str,
        pserver_program: Program | None = None,
        startup_program: Program | None = None,
    ) -> Program:
        """A server's startup program, which initialises the whole model."""
        self._transpiled_job()
        program = (startup_program or self.startup_program).clone()
        program._job = None
        return program

    def get_pserver_programs(self, endpoint: str) -> tuple[Program, Program]:
        """A server's main and startup programs."""
        return self.get_pserver_program(endpoint), self.get_startup_program(endpoint)

    def _described_job(self, rank: int, trainers: Any) -> Job:
        mode, kind = self.config.mode, self.config.collective_mode
        if mode == "pserver":
            servers = self.pserver_endpoints
            return Job(servers[0], rank, int(trainers), len(servers))
        if mode not in ("nccl2", "collective"):
            raise ValueError(f"mode is 'pserver', 'nccl2' or 'collective', not {mode!r}")
        if mode == "collective" and kind not in (None, "grad_allreduce"):
            raise Unsupported(f"collective_mode={kind!r}: only 'grad_allreduce' is supported")
        if isinstance(trainers, int):
            raise ValueError(f"in {mode} mode, trainers is their endpoints, not {trainers}")
        workers = endpoints_in(trainers)
        return Job(workers[0], rank, len(workers))

    def _asks_for_asynchrony(self, sync_mode: bool) -> bool:
        config = self.config
        others = config.geo_sgd_mode or config.half_async or config.runtime_split_send_recv
        return config.mode == "pserver" and (others or not (sync_mode and config.sync_mode))

    def _transpiled_job(self) -> Job:
        if self._job is None:
            raise EnforceNotMet("call transpile first")
        return self._job


def endpoints_in(listed: str | Sequence[str]) -> list[str]:
    """The endpoints of a list, or of a string with commas."""
    endpoints = listed.replace(",", " ").split() if isinstance(listed, str) else list(listed)
    if not endpoints:
        raise ValueError("the list of endpoints is empty")
    return endpoints
