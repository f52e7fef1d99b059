"""Training in several processes, on torch.distributed."""

from refluid.runtime.distributed.job import Job
from refluid.runtime.distributed.server import serve
from refluid.runtime.distributed.worker import Worker, worker_of

__all__ = ["Job", "Worker", "serve", "worker_of"]
