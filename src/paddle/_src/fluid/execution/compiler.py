"""A program with the places that it runs on."""

import copy
from typing import Any, Self

from paddle._src.fluid.execution.strategies import BuildStrategy, ExecutionStrategy
from paddle._src.fluid.framework import Program, as_list
from paddle._src.fluid.framework.graph import Graph
from paddle._src.fluid.framework.spellings import accepts_earlier
from refluid.errors import EnforceNotMet, Unsupported
from refluid.ir import ProgramDesc
from refluid.runtime import Scope
from refluid.runtime.distributed.data_parallel import DataParallel
from refluid.runtime.distributed.partition import with_operators
from refluid.runtime.places import AnyPlace, CUDAPlace, cpu_places, cuda_places

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class CompiledProgram:
    """A program as it is now. Every program is compiled, so this matters for several places."""

    @accepts_earlier(renamed={"program": "program_or_graph"})
    def __init__(
        self, program_or_graph: Program | Graph, build_strategy: BuildStrategy | None = None
    ) -> None:
        if isinstance(program_or_graph, Graph):
            self._graph, program_or_graph = program_or_graph, program_or_graph._to_program()
        if not isinstance(program_or_graph, Program):
            kind = type(program_or_graph)
            raise TypeError(f"CompiledProgram takes a Program or a core.Graph, not {kind}")
        self._program = program_or_graph
        self._build_strategy = build_strategy or BuildStrategy()
        self._exec_strategy: ExecutionStrategy | None = None
        self._is_data_parallel = False
        self._loss_name: str | None = None
        self._share_vars_from: CompiledProgram | None = None
        self._places: list[AnyPlace] | None = None
        self._bound: DataParallel | None = None
        self._ir = self._program.ir
        self._ops = list(self._ir.blocks[0].ops)

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Any = None,
    ) -> Self:
        """Give each place a share of every batch. By default, all places of the executor's kind."""
        if self._is_data_parallel:
            raise AssertionError("with_data_parallel was already called on this program")
        if loss_name is None and self._trains:
            raise AssertionError("with_data_parallel needs the loss_name of a program that trains")
        if places is not None and not as_list(places):
            raise AssertionError("with_data_parallel needs at least one place")
        self._is_data_parallel = True
        self._loss_name = loss_name
        self._build_strategy = build_strategy or self._build_strategy
        self._exec_strategy = exec_strategy
        self._share_vars_from = share_vars_from
        self._places = as_list(places) or None
        return self

    @property
    def _trains(self) -> bool:
        return any(op.type == "backward" or op.is_gradient for op in self._ops)

    @property
    def _averages(self) -> bool:
        scale = self._build_strategy.gradient_scale_strategy
        return scale == BuildStrategy.GradientScaleStrategy.CoeffNumDevice

    def _description(self) -> ProgramDesc:
        """The program, without the operators that were added after this was made."""
        if len(self._ir.blocks[0].ops) != len(self._ops):
            self._ir = with_operators(self._ir, self._ops)
        return self._ir

    def _bind(self, scope: Scope, place: AnyPlace) -> DataParallel:
        """The places and their state, which are settled by the first run in a scope."""
        lender = self._share_vars_from and self._share_vars_from._bound
        scope = lender.scope if lender else scope
        if self._bound is None or self._bound.scope is not scope:
            self._places = self._places or self._default_places(place)
            devices = [each.device for each in self._places]
            if any(device.type != place.device.type for device in devices):
                raise AssertionError(f"an executor on {place} cannot run on {self._places}")
            self._refuse_options(len(devices))
            reduces = self._build_strategy.reduce_strategy == BuildStrategy.ReduceStrategy.Reduce
            if lender and lender.devices == devices:
                self._bound = lender
            else:
                self._bound = DataParallel(scope, devices, reduces and place.device.type == "cpu")
        return self._bound

    def _earlier_steps(self) -> list[Self]:
        """What one run of the bound program executes before the step whose fetches it returns."""
        options, asynchronous = self._exec_strategy, self._build_strategy.async_mode
        if not options or (options.use_experimental_executor and not asynchronous):
            return []
        step = copy.copy(self)
        step._exec_strategy = None
        return [step] * (options.num_iteration_per_run - 1)

    def _default_places(self, place: AnyPlace) -> list[Any]:
        if not self._is_data_parallel:
            return [place]
        on_gpu = isinstance(place, CUDAPlace) or place.device.type != "cpu"
        return cuda_places() if on_gpu else cpu_places()

    def _refuse_options(self, place_count: int) -> None:
        options = self._build_strategy
        job = self._program._job
        workers = job.workers if job else 1
        if self._trains and options.num_trainers not in (1, workers):
            raise EnforceNotMet(
                f"num_trainers is {options.num_trainers}, but the program is transpiled for "
                f"{workers}: give it to DistributeTranspiler.transpile first"
            )
        if place_count > 1 and options.async_mode and not job:
            raise Unsupported("async_mode: the places always take each step together")
        learns = any(
            op.type in ("batch_norm", "inplace_abn") and not op.attrs.get("is_test")
            for op in self._ops
        )
        if place_count * workers > 1 and options.sync_batch_norm and learns:
            raise Unsupported("sync_batch_norm: each place normalises its own share of a batch")
