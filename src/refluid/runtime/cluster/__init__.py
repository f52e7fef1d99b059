"""Training in several processes, on torch.distributed."""

from refluid.runtime.cluster.job import Job
from refluid.runtime.cluster.server import serve
from refluid.runtime.cluster.worker import Worker, worker_of

__all__ = ["Job", "Worker", "serve", "worker_of"]
