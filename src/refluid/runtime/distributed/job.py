"""Who takes part in a job, and its rendezvous endpoint."""

import math
import os
from dataclasses import dataclass
from datetime import timedelta

TIMEOUT_VARIABLE = "REFLUID_CLUSTER_TIMEOUT"
DEFAULT_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Job:
    """One process's view of a job. The workers have the first ranks, and the servers the rest."""

    # The "host:port" of the first server, or else of the first worker.
    endpoint: str
    rank: int
    workers: int
    servers: int = 0

    def __post_init__(self) -> None:
        host, _, port = self.endpoint.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"an endpoint is host:port, not {self.endpoint!r}")

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.endpoint.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def is_server(self) -> bool:
        return self.rank >= self.workers

    @property
    def host_rank(self) -> int:
        """The process that the others connect to."""
        return self.workers if self.servers else 0

    def __str__(self) -> str:
        return f"server {self.rank - self.workers}" if self.is_server else f"worker {self.rank}"


def timeout() -> timedelta:
    """The longest that a process waits for another."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise ValueError(f"{TIMEOUT_VARIABLE} must be a positive number of seconds, not {text!r}")
    return timedelta(seconds=seconds)
