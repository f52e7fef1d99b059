"""The named ways to train with parameter servers. All of them run synchronously."""

import os
from typing import Any, ClassVar

from paddle._src.fluid.execution.strategies import BuildStrategy, ExecutionStrategy
from paddle._src.fluid.transpiler.distribute_transpiler import (
    DistributedMode,
    DistributeTranspilerConfig,
    ServerRuntimeConfig,
)
from paddle._src.refusals import refuses

__all__ = [
    "AsyncStrategy",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
]


class TrainerRuntimeConfig:
    """The options of the original's communicator, which only tuned its transport."""

    def __init__(self) -> None:
        threads = os.environ.get("CPU_NUM", "1")
        defaults = {
            "communicator_max_merge_var_num": threads,
            "communicator_send_queue_size": threads,
            "communicator_independent_recv_thread": "1",
            "communicator_min_send_grad_num_before_recv": threads,
            "communicator_thread_pool_size": "5",
            "communicator_send_wait_times": "5",
            "communicator_is_sgd_optimizer": "1",
            "rpc_deadline": "180000",
            "rpc_retry_times": "3",
        }
        self.mode: int | None = None
        self.runtime_configs = {
            name: os.environ.get(f"FLAGS_{name}", value) for name, value in defaults.items()
        }

    def get_communicator_flags(self) -> dict[str, str]:
        """The options that apply in this mode, as text."""
        names = ["communicator_thread_pool_size", "communicator_send_wait_times"]
        if self.mode in (DistributedMode.SYNC, DistributedMode.HALF_ASYNC):
            names += ["communicator_max_merge_var_num", "communicator_send_queue_size"]
        elif self.mode != DistributedMode.GEO:
            names = list(self.runtime_configs)
        return {name: str(self.runtime_configs[name]) for name in names}

    def __repr__(self) -> str:
        return f"TrainerRuntimeConfig({self.get_communicator_flags()})"


class DistributedStrategy:
    """Each setter takes an object of the kind that the getter gives, or a dict of its options."""

    _mode: int | None = None
    # What the program's config keeps, whatever is set.
    _required: ClassVar[dict[str, bool]] = {}

    def __init__(self) -> None:
        self._program_config = _updated(DistributeTranspilerConfig(), self._required)
        self._trainer_runtime_config = _updated(TrainerRuntimeConfig(), {"mode": self._mode})
        self._server_runtime_config = ServerRuntimeConfig()
        self._build_strategy = BuildStrategy()
        self._execute_strategy = ExecutionStrategy()

    @refuses("opt_info", "set_debug_opt: refluid does not dump fields while it trains")
    def set_debug_opt(self, opt_info: Any) -> None:
        """Only an empty set of options is accepted."""

    def get_debug_opt(self) -> dict[str, Any]:
        return {}

    def get_program_config(self) -> DistributeTranspilerConfig:
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        self._program_config = _updated(_updated(self._program_config, config), self._required)

    def get_trainer_runtime_config(self) -> TrainerRuntimeConfig:
        return self._trainer_runtime_config

    def set_trainer_runtime_config(self, config: Any) -> None:
        if isinstance(config, dict):
            options = self._trainer_runtime_config.runtime_configs
            if unknown := sorted(config.keys() - options.keys()):
                raise ValueError(f"TrainerRuntimeConfig has no option {unknown[0]!r}")
            options.update(config)
        else:
            self._trainer_runtime_config = _updated(self._trainer_runtime_config, config)
            self._trainer_runtime_config.mode = self._mode

    def get_server_runtime_config(self) -> ServerRuntimeConfig:
        return self._server_runtime_config

    def set_server_runtime_config(self, config: Any) -> None:
        self._server_runtime_config = _updated(self._server_runtime_config, config)

    def get_build_strategy(self) -> BuildStrategy:
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        self._build_strategy = _updated(self._build_strategy, config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        self._execute_strategy = _updated(self._execute_strategy, config)


class SyncStrategy(DistributedStrategy):
    _mode = DistributedMode.SYNC


class HalfAsyncStrategy(DistributedStrategy):
    _mode = DistributedMode.HALF_ASYNC
    _required: ClassVar[dict[str, bool]] = {
        "sync_mode": False,
        "runtime_split_send_recv": True,
        "half_async": True,
    }


class AsyncStrategy(DistributedStrategy):
    _mode = DistributedMode.ASYNC
    _required: ClassVar[dict[str, bool]] = {"sync_mode": False, "runtime_split_send_recv": True}


class GeoStrategy(DistributedStrategy):
    _mode = DistributedMode.GEO
    _required: ClassVar[dict[str, bool]] = {
        "sync_mode": False,
        "runtime_split_send_recv": True,
        "geo_sgd_mode": True,
    }

    def __init__(self, update_frequency: int = 100) -> None:
        super().__init__()
        self._program_config.geo_sgd_need_push_nums = update_frequency


class StrategyFactory:
    @staticmethod
    def create_sync_strategy() -> SyncStrategy:
        return SyncStrategy()

    @staticmethod
    def create_half_async_strategy() -> HalfAsyncStrategy:
        return HalfAsyncStrategy()

    @staticmethod
    def create_async_strategy() -> AsyncStrategy:
        return AsyncStrategy()

    @staticmethod
    def create_geo_strategy(update_frequency: int = 100) -> GeoStrategy:
        return GeoStrategy(update_frequency)


def _updated(current: Any, given: Any) -> Any:
    kind = type(current)
    if isinstance(given, kind):
        return given
    if not isinstance(given, dict):
        raise TypeError(f"this takes a {kind.__name__} or a dict, not {type(given).__name__}")
    for name, value in given.items():
        if not hasattr(current, name):
            raise ValueError(f"{kind.__name__} has no option {name!r}")
        setattr(current, name, value)
    return current
