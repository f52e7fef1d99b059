"""The named ways to train with parameter servers. All of them run synchronously."""

from typing import Any

from paddle._src.fluid.execution.strategies import BuildStrategy, ExecutionStrategy
from paddle._src.fluid.transpiler.distribute_transpiler import DistributeTranspilerConfig


class DistributedStrategy:
    """Each setter takes an object of the kind that the getter gives, or a dict of its options."""

    def __init__(self, **program_config: Any) -> None:
        self._program_config = _updated(DistributeTranspilerConfig(), program_config)
        self._build_strategy = BuildStrategy()
        self._execute_strategy = ExecutionStrategy()

    def get_program_config(self) -> DistributeTranspilerConfig:
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        self._program_config = _updated(self._program_config, config)

    def get_build_strategy(self) -> BuildStrategy:
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        self._build_strategy = _updated(self._build_strategy, config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        self._execute_strategy = _updated(self._execute_strategy, config)


class StrategyFactory:
    @staticmethod
    def create_sync_strategy() -> DistributedStrategy:
        return DistributedStrategy()

    @staticmethod
    def create_half_async_strategy() -> DistributedStrategy:
        return DistributedStrategy(sync_mode=False, half_async=True)

    @staticmethod
    def create_async_strategy() -> DistributedStrategy:
        return DistributedStrategy(sync_mode=False, runtime_split_send_recv=True)

    @staticmethod
    def create_geo_strategy(update_frequency: int = 100) -> DistributedStrategy:
        return DistributedStrategy(
            sync_mode=False, geo_sgd_mode=True, geo_sgd_need_push_nums=update_frequency
        )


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
