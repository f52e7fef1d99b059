"""Gives a worker or a server its programs, through DistributeTranspiler."""

from typing import Any

from paddle._src.fluid import io
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.fleet import strategies as distributed_strategy
from paddle._src.fluid.fleet.base import Fleet
from paddle._src.fluid.fleet.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from paddle._src.fluid.framework import Program, Variable
from paddle._src.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
)
from refluid.errors import EnforceNotMet
from refluid.runtime.places import CPUPlace


class DistributedTranspiler(Fleet):
    def init_server(self, model_dir: str | None = None) -> None:
        """Initialise the model, or load what `save_persistables` wrote. Workers start from it."""
        self._require_server()
        executor = Executor(CPUPlace())
        executor.run(self.startup_program)
        if model_dir:
            io.load_persistables(executor, model_dir, self.main_program)

    def run_server(self) -> None:
        """Return when all workers have finished."""
        self._require_server()
        Executor(CPUPlace()).run(self.main_program)

    def _require_server(self) -> None:
        if not self.is_server():
            raise EnforceNotMet("this process is a worker: check fleet.is_server() first")
        if self.main_program is None:
            raise EnforceNotMet("the server has no program: call the optimizer's minimize first")

    def _default_role_maker(self) -> RoleMakerBase:
        return PaddleCloudRoleMaker()

    def _checked(self, strategy: Any) -> DistributeTranspilerConfig:
        if isinstance(strategy, distributed_strategy.DistributedStrategy):
            return strategy.get_program_config()
        if not isinstance(strategy, DistributeTranspilerConfig | None):
            raise TypeError(
                "the strategy must be a DistributeTranspilerConfig or come from StrategyFactory, "
                f"not {type(strategy)}"
            )
        return strategy or DistributeTranspilerConfig()

    def _distribute(self, loss: Variable, startup_program: Program, strategy: Any) -> None:
        transpiler = DistributeTranspiler(strategy)
        transpiler.transpile(
            self.worker_index() if self.is_worker() else 0,
            loss.block.program,
            self.server_endpoints(to_string=True),
            self.worker_num(),
            startup_program=startup_program,
        )
        self.main_program, self.startup_program = loss.block.program, startup_program
        if self.is_server():
            endpoint = self.server_endpoints()[self.server_index()]
            self.main_program, self.startup_program = transpiler.get_pserver_programs(endpoint)
