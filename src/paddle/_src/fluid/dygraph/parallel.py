"""Training one `Layer` in several processes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from paddle._src.distributed.environment import adopt_torchrun
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import VarBase, mode
from refluid.errors import ClusterError
from refluid.runtime import Scope
from refluid.runtime.distributed import Job, Worker, worker_of

__all__ = ["DataParallel", "ParallelEnv", "prepare_context"]

# This process as a worker, once `prepare_context` has found that there are several.
_worker: Worker | None = None


class ParallelEnv:
    """What the launcher, or torchrun, has told this process."""

    def __init__(self) -> None:
        adopt_torchrun()
        self._nranks = int(os.getenv("PADDLE_TRAINERS_NUM", "1"))
        self._local_rank = int(os.getenv("PADDLE_TRAINER_ID", "0"))
        self._dev_id = int(os.getenv("FLAGS_selected_gpus", "0").partition(",")[0] or 0)
        self._trainer_endpoints = os.getenv("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self._current_endpoint = os.getenv("PADDLE_CURRENT_ENDPOINT", "")

    @property
    def nranks(self) -> int:
        """How many workers there are."""
        return self._nranks

    @property
    def local_rank(self) -> int:
        """This worker's number among all, on every machine."""
        return self._local_rank

    @property
    def dev_id(self) -> int:
        """The number of its GPU."""
        return self._dev_id

    @property
    def current_endpoint(self) -> str:
        return self._current_endpoint

    @property
    def trainer_endpoints(self) -> list[str]:
        return self._trainer_endpoints


Env = ParallelEnv


@dataclass
class ParallelStrategy:
    """Who takes part in a job. By default, this process alone."""

    nranks: int = 1
    local_rank: int = 0
    trainer_endpoints: list[str] = field(default_factory=list)
    current_endpoint: str = ""


def prepare_context(strategy: ParallelStrategy | None = None) -> ParallelStrategy | None:
    """Join the job that `strategy`, or else the environment, describes. None for one process."""
    global _worker
    if strategy is None:
        env = ParallelEnv()
        strategy = ParallelStrategy(
            env.nranks, env.local_rank, env.trainer_endpoints, env.current_endpoint
        )
    if strategy.nranks < 2:
        return None
    mode.require_dygraph("prepare_context")
    if not 0 <= strategy.local_rank < strategy.nranks:
        raise ValueError(f"there is no rank {strategy.local_rank} among {strategy.nranks} workers")
    first = next(iter(strategy.trainer_endpoints), "")
    _worker = worker_of(Job(first, strategy.local_rank, strategy.nranks))
    return strategy


class DataParallel(Layer):
    """A layer that several processes train, each on its shard of a batch.

    A step is `scale_loss`, `backward`, `apply_collective_grads` and `minimize`. All workers take
    the first one's weights, when it is made and again before it first trains.

    Args:
        layers: The layer that it calls.
        strategy: What `prepare_context` gave.
    """

    def __init__(self, layers: Layer, strategy: ParallelStrategy | None) -> None:
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self._strategy = layers, strategy or ParallelStrategy()
        self._has_trained = False
        self._synced: set[int] = set()
        if self._is_data_parallel_mode() and _worker:
            self._sync(layers.parameters())

    def _is_data_parallel_mode(self) -> bool:
        return self._strategy.nranks > 1

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._has_trained or not (
            _worker and self._is_data_parallel_mode() and mode.tape_switch.on
        ):
            return self._layers(*inputs, **kwargs)
        # One worker alone may have loaded a checkpoint, and the call may make more parameters.
        self._sync(self._layers.parameters())
        self._has_trained, mode.tracer.parameter_hook = True, lambda param: self._sync([param])
        try:
            return self._layers(*inputs, **kwargs)
        finally:
            mode.tracer.parameter_hook = None

    def _sync(self, params: Sequence[VarBase]) -> None:
        scope, named = Scope(), {str(index): param for index, param in enumerate(params)}
        for name, param in named.items():
            scope.variable(name).assign(param.rows.detach(), param.lod)
        _joined().prepare(scope, frozenset(named))
        for name, param in named.items():
            param.set_value(VarBase.wrap(scope.variable(name).value.rows))
        self._synced.update(map(id, params))

    def scale_loss(self, loss: Any) -> Any:
        """The loss over the number of workers, so that the gradients' sum is their mean."""
        return loss / self._strategy.nranks if self._is_data_parallel_mode() else loss

    def apply_collective_grads(self) -> None:
        """Replace each gradient by its sum over the workers. All must have the same ones."""
        if not self._is_data_parallel_mode():
            return
        params = self._layers.parameters()
        if new := [param for param in params if id(param) not in self._synced]:
            self._sync(new)
        grads = {
            str(index): param.grad_value
            for index, param in enumerate(params)
            if param.trainable and param.grad_value is not None
        }
        sums = _joined().all_reduce(grads, frozenset(), mode.tracer.device, average=False)
        for index, total in sums.items():
            # The next step overwrites the buffer that a dense sum views.
            params[int(index)].grad_value = total.clone() if isinstance(total, Tensor) else total

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> Any:
        """That of the layer inside, so one process can load it."""
        return self._layers.state_dict(destination, include_sublayers, structured_name_prefix)

    def set_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """That of the layer inside."""
        self._layers.set_dict(stat_dict, include_sublayers, use_structured_name)


def _joined() -> Worker:
    if _worker is None:
        raise ClusterError("several workers must each call prepare_context first")
    return _worker
