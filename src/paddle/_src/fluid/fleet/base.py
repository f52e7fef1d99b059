"""What a script can ask of any fleet, and the optimizer that ties its program to one."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid import io
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.fleet.role_maker import RoleMakerBase
from paddle._src.fluid.framework import (
    Program,
    Variable,
    default_main_program,
    default_startup_program,
)
from refluid.errors import EnforceNotMet
from refluid.ops.state.collectives import use_worker

__all__ = ["DistributedOptimizer", "Fleet", "Mode"]


class Mode:
    """The kinds of fleet."""

    TRANSPILER = 1
    PSLIB = 2
    COLLECTIVE = 3


class Fleet:
    """The programs to run are `startup_program` and `main_program`, which `minimize` sets."""

    def __init__(self) -> None:
        self.main_program: Any = None
        self.startup_program: Program | None = None
        self._origin_program: Program | None = None
        self._given_role_maker: RoleMakerBase | None = None

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        role_maker = role_maker or self._default_role_maker()
        if not isinstance(role_maker, RoleMakerBase):
            raise TypeError(f"fleet.init takes a role maker, not {type(role_maker).__name__}")
        role_maker.generate_role()
        self._given_role_maker = role_maker
        use_worker(role_maker._worker)

    @property
    def _role_maker(self) -> RoleMakerBase:
        if self._given_role_maker is None:
            raise EnforceNotMet("call fleet.init first")
        return self._given_role_maker

    def is_worker(self) -> bool:
        return self._role_maker.is_worker()

    def is_server(self) -> bool:
        return self._role_maker.is_server()

    def is_first_worker(self) -> bool:
        return self._role_maker.is_first_worker()

    def worker_index(self) -> int:
        return self._role_maker.worker_index()

    def server_index(self) -> int:
        return self._role_maker.server_index()

    def worker_num(self) -> int:
        return self._role_maker.worker_num()

    def server_num(self) -> int:
        return len(self.server_endpoints())

    def worker_endpoints(self, to_string: bool = False) -> Any:
        return _listed(self._role_maker.get_trainer_endpoints(), to_string)

    def server_endpoints(self, to_string: bool = False) -> Any:
        return _listed(self._role_maker.get_pserver_endpoints(), to_string)

    def split_files(self, files: list[Any]) -> list[Any]:
        """This worker's run of the files. The first workers get one more if some are left over."""
        if not isinstance(files, list):
            raise TypeError(f"split_files takes a list, not {type(files).__name__}")
        index = self.worker_index()
        each, left_over = divmod(len(files), self.worker_num())
        start = index * each + min(index, left_over)
        return files[start : start + each + (index < left_over)]

    def barrier_worker(self) -> None:
        self._role_maker.barrier_worker()

    def all_reduce_worker(self, input: Any, output: Any) -> None:
        """Fill `output` with the sum of all workers' arrays."""
        self._role_maker.all_reduce_worker(input, output)

    def init_worker(self) -> None:
        """Nothing to do: a worker connects when it runs its startup program."""

    def stop_worker(self) -> None:
        """Take no more steps, and return when all workers have finished."""
        if worker := self._role_maker._worker():
            worker.leave()

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> "DistributedOptimizer":
        return DistributedOptimizer(optimizer, self._checked(strategy), self)

    def save_persistables(
        self,
        executor: Executor,
        dirname: str,
        main_program: Any = None,
        filename: str | None = None,
    ) -> None:
        """Save this worker's variables, which are the whole model and its optimizer's state."""
        io.save_persistables(executor, dirname, self._program(main_program), filename)

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        io.save_inference_model(
            dirname,
            feeded_var_names,
            target_vars,
            executor,
            self._program(main_program),
            export_for_deployment=export_for_deployment,
        )

    def _program(self, given: Any) -> Program:
        return getattr(given, "_program", given) or self._origin_program or default_main_program()

    def _default_role_maker(self) -> RoleMakerBase:
        raise NotImplementedError

    def _checked(self, strategy: Any) -> Any:
        """The strategy to follow, if it can be."""
        raise NotImplementedError

    def _distribute(self, loss: Variable, startup_program: Program, strategy: Any) -> None:
        """Make the loss's program part of the job, and set the programs to run."""
        raise NotImplementedError


class DistributedOptimizer:
    """An optimizer whose steps use the mean of all workers' gradients."""

    def __init__(self, optimizer: Any, strategy: Any, fleet: Fleet) -> None:
        if not hasattr(optimizer, "minimize"):
            raise TypeError(f"distributed_optimizer takes an optimizer, not {optimizer!r}")
        self._optimizer = optimizer
        self._strategy = strategy
        self._fleet = fleet
        self._pending: tuple[Variable, Program | None] | None = None

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        scopes: object = None,
    ) -> Any:
        result = self._optimizer.minimize(
            loss,
            startup_program=startup_program,
            parameter_list=parameter_list,
            no_grad_set=no_grad_set,
        )
        self._distribute(loss, startup_program)
        return result

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> list[Any]:
        self._pending = loss, startup_program
        return self._optimizer.backward(
            loss, startup_program, parameter_list, no_grad_set, callbacks
        )

    def apply_gradients(self, params_grads: Any) -> Any:
        if self._pending is None:
            raise EnforceNotMet("call this optimizer's backward before its apply_gradients")
        updates = self._optimizer.apply_gradients(params_grads)
        self._distribute(*self._pending)
        return updates

    def _distribute(self, loss: Variable, startup_program: Program | None) -> None:
        self._fleet._origin_program = loss.block.program
        self._fleet._distribute(loss, startup_program or default_startup_program(), self._strategy)


def _listed(endpoints: Sequence[str], to_string: bool) -> Any:
    return ",".join(endpoints) if to_string else endpoints
