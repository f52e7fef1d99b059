"""The older way to run a program on several places."""

from typing import Any

from paddle._src.fluid.execution.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from paddle._src.fluid.execution.executor import Executor, global_scope
from paddle._src.fluid.framework import Program, default_main_program
from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.runtime import Scope
from refluid.runtime.places import cpu_places, cuda_places

__all__ = ["BuildStrategy", "ExecutionStrategy", "ParallelExecutor"]


class ParallelExecutor:
    """An executor with one program, which it runs on all GPUs or on CPU_NUM CPU places.

    Args:
        use_cuda: Whether the places are the GPUs.
        loss_name: The name of the loss, which a program that trains must give.
        main_program, scope: By default the main program and the global scope.
        share_vars_from: Another `ParallelExecutor`, whose parameters it reads, as a test does.
        exec_strategy, build_strategy: An `ExecutionStrategy` and a `BuildStrategy`.
        num_trainers, trainer_id: The number of processes in the job, and this one's among them.
    """

    @accepts_earlier(ignored=["num_threads", "allow_op_delay"])
    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: "ParallelExecutor | None" = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if num_trainers > 1:
            build_strategy = build_strategy or BuildStrategy()
            build_strategy.num_trainers, build_strategy.trainer_id = num_trainers, trainer_id
        if not isinstance(share_vars_from, ParallelExecutor | None):
            raise AssertionError("share_vars_from must be a ParallelExecutor")
        self._places: list[Any] = cuda_places() if use_cuda else cpu_places()
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()
        lender = share_vars_from._compiled_program if share_vars_from else None
        self._compiled_program: CompiledProgram = CompiledProgram(
            main_program or default_main_program()
        ).with_data_parallel(loss_name, build_strategy, exec_strategy, lender, self._places)
        self._exe = Executor(self._places[0])

    def run(
        self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True
    ) -> list[Any]:
        """Take one step on a feed to split, or on a list with a feed for each place."""
        feed = feed_dict if feed is None else feed
        return self._exe.run(
            self._compiled_program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy
        )

    @property
    def device_count(self) -> int:
        return len(self._places)

    def drop_local_exe_scopes(self) -> None:
        """Nothing to do: a run keeps no temporary values."""
