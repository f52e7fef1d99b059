"""`DetectionMAP`, which both `metrics` and `evaluator` offer."""

from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import Program, Variable, program_guard
from paddle._src.fluid.layers.detection import detection_map
from paddle._src.fluid.metrics.base import Evaluator, MetricBase, number, numbers


class DetectionMAP(Evaluator):
    """The mean average precision of each batch, `cur_map`, and of all since `reset`, `accum_map`.

    Called with only a name, as in 2018, it gives a `MeanOfBatches`.

    Args:
        input: Rows of (class, score, four corners), a sequence for each image.
        gt_label, gt_box, gt_difficult: The true classes [G, 1], corners [G, 4] and optional flags
            [G, 1], a sequence for each image.

    The other arguments are as in `layers.detection_map`.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is DetectionMAP and len(args) + len(kwargs) <= 1 and set(kwargs) <= {"name"}:
            name = args[0] if args else kwargs.get("name")
            if isinstance(name, str | None):
                return MeanOfBatches(cls.__name__ if name is None else name)
        return super().__new__(cls)

    def __init__(
        self,
        input: Variable,
        gt_label: Variable,
        gt_box: Variable,
        gt_difficult: Variable | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        super().__init__("map_eval")
        if class_num is None:
            raise ValueError("DetectionMAP: class_num is missing")
        marks = [gt_label] if gt_difficult is None else [gt_label, gt_difficult]
        label = layers.concat([*(layers.cast(each, gt_box.dtype) for each in marks), gt_box], 1)
        given = input, label, class_num, background_label, overlap_threshold, evaluate_difficult
        self.cur_map = detection_map(*given, ap_version=ap_version)

        tallies = [
            self._create_state("accum_pos_count", "int32", [class_num, 1]),
            self._create_state("accum_true_pos", input.dtype, [-1, 2]),
            self._create_state("accum_false_pos", input.dtype, [-1, 2]),
        ]
        self.has_state = self._create_state("has_state", "int32", [1])
        self._clear_in(self.helper.startup_program)
        self.accum_map = detection_map(*given, self.has_state, tallies, tallies, ap_version)
        layers.fill_constant([1], "int32", 1, out=self.has_state)

    def get_map_var(self) -> tuple[Variable, Variable]:
        """`cur_map` and `accum_map`, to fetch."""
        return self.cur_map, self.accum_map

    def reset(self, executor: Executor, reset_program: Program | None = None) -> None:
        """Forget the batches so far."""
        program = reset_program or Program()
        self._clear_in(program)
        executor.run(program)

    def _clear_in(self, program: Program) -> None:
        with program_guard(program):
            for state in self.states:
                clone = program.current_block()._clone_variable(state)
                layers.fill_constant([abs(size) for size in state.shape], state.dtype, 0, out=clone)


class MeanOfBatches(MetricBase):
    """The sum of the values over the sum of the weights."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value = self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        value, weight = numbers("value", value), number("weight", weight)
        self.value, self.weight = self.value + value, self.weight + weight

    def eval(self) -> Any:
        if self.weight == 0:
            raise ValueError(f"{self} has seen no batch: call update first")
        return self.value / self.weight
