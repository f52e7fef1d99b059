"""Collective mode: every process is a worker."""

from pathlib import Path
from typing import Any

from paddle._src.fluid import io
from paddle._src.fluid.execution.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.fleet.base import Fleet
from paddle._src.fluid.fleet.checkpoints import (
    VARIABLES_FILE,
    TrainStatus,
    add_check_point,
    check_points,
    remove_old_check_points,
    status_of,
)
from paddle._src.fluid.fleet.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from paddle._src.fluid.framework import Program, Variable, name_of
from paddle._src.fluid.transpiler.distribute_transpiler import (
    DistributeTranspiler,
    DistributeTranspilerConfig,
)
from refluid.errors import Unsupported


class DistributedStrategy(BuildStrategy):
    """A BuildStrategy, with the options of collective mode."""

    # With "collective", `fleet.main_program` is a Program instead of a CompiledProgram.
    mode = "nccl2"
    collective_mode: str | None = None

    # These are refused.
    use_amp = False
    use_dist_fc = False
    use_local_sgd = False

    # These change no result.
    amp_loss_scaling = 2**15
    dist_fc_config: Any = None

    # Whether to save memory as RecomputeOptimizer does, with `recompute_checkpoints`.
    forward_recompute = False

    def __init__(self) -> None:
        super().__init__()
        self.recompute_checkpoints: list[Any] = []
        self.exec_strategy = ExecutionStrategy()


class Collective(Fleet):
    def save_check_point(
        self,
        executor: Executor,
        path: str,
        train_status: TrainStatus,
        main_program: Any = None,
        fs: object = None,
        local_cache_path: str = ".cache",
        remain_all_checkpoint: bool = True,
    ) -> None:
        """Add a checkpoint to the folder `path`. It is enough for one worker to do so."""

        def save(folder: str) -> None:
            self.save_persistables(executor, folder, main_program, VARIABLES_FILE)

        add_check_point(_local(path, fs), train_status, save)
        if not remain_all_checkpoint:
            self.clean_redundant_check_points(path)

    def load_check_point(
        self,
        executor: Executor,
        path: str,
        trainer_id: int,
        main_program: Any = None,
        fs: object = None,
        local_cache_path: str = ".cache",
        ignore_empty: bool = True,
    ) -> TrainStatus | None:
        """Load the newest checkpoint in `path`. Returns its status, or None if there is none."""
        found = check_points(_local(path, fs))
        if not found:
            if ignore_empty:
                return None
            raise AssertionError(f"there is no checkpoint in {path}")
        status = status_of(found[-1])
        io.load_persistables(executor, str(found[-1]), self._program(main_program), VARIABLES_FILE)
        return status

    def clean_redundant_check_points(
        self, root_path: str, fs: object = None, checkpoint_num: int = 1
    ) -> None:
        """Keep only the newest `checkpoint_num` checkpoints."""
        remove_old_check_points(_local(root_path, fs), checkpoint_num)

    def _default_role_maker(self) -> RoleMakerBase:
        return PaddleCloudRoleMaker(is_collective=True)

    def _checked(self, strategy: Any) -> DistributedStrategy:
        strategy = strategy or DistributedStrategy()
        if not isinstance(strategy, DistributedStrategy):
            raise TypeError(f"the strategy must be a DistributedStrategy, not {type(strategy)}")
        for option in ("use_amp", "use_dist_fc", "use_local_sgd"):
            if getattr(strategy, option):
                raise Unsupported(f"DistributedStrategy.{option} is not supported")
        return strategy

    def _distribute(self, loss: Variable, startup_program: Program, strategy: Any) -> None:
        config, program = DistributeTranspilerConfig(), loss.block.program
        config.mode, config.collective_mode = strategy.mode, strategy.collective_mode
        for op in loss.block.ops if strategy.forward_recompute else ():
            if op.type == "backward":
                op._set_attr("checkpoints", list(map(name_of, strategy.recompute_checkpoints)))
        DistributeTranspiler(config).transpile(
            self.worker_index(),
            program,
            trainers=self.worker_endpoints(),
            startup_program=startup_program,
        )
        self.startup_program, self.main_program = startup_program, program
        if strategy.mode != "collective":
            self.main_program = CompiledProgram(program).with_data_parallel(
                loss.name, strategy, strategy.exec_strategy
            )


def _local(path: str, fs: object) -> Path:
    if fs is not None:
        raise Unsupported("fs: checkpoints go in a local or mounted folder")
    return Path(path)
