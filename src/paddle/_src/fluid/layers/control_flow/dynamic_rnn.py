"""A recurrence over sequences of any lengths, without padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.emit import emit, emit_in
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import check_type
from paddle._src.fluid.layers.control_flow.arrays import array_read, array_write, increment
from paddle._src.fluid.layers.control_flow.loops import While
from paddle._src.fluid.layers.control_flow.rank_tables import array_to_lod_tensor, shrink_memory
from paddle._src.fluid.layers.spellings import KEPT_PROGRAMS, KeepsPrograms
from paddle._src.fluid.layers.tensor.creation import fill_constant
from refluid.ir import VarType


class DynamicRNN(KeepsPrograms):
    """Runs the layers inside `with rnn.block():` once for each time step of a batch of sequences.

    A step sees the sequences longest first, and only those that are still running. Calling the
    object afterwards gives each output as sequences, in the order of the input.

    Args:
        name: A prefix for the names of the variables that it creates.

    >>> x = fluid.data("x", [None, 1], lod_level=1)
    >>> feed = {"x": fluid.create_lod_tensor(np.float32([[1], [2], [5]]), [[2, 1]], None)}
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> rnn = layers.DynamicRNN()
    >>> with rnn.block():
    ...     step = rnn.step_input(x)
    ...     before = rnn.memory(shape=[1], value=0.0)
    ...     total = before + step
    ...     rnn.update_memory(before, total)
    ...     rnn.output(total)
    >>> exe.run(feed=feed, fetch_list=[layers.sequence_last_step(rnn())])[0].tolist()
    [[3.0], [5.0]]
    """

    BEFORE_RNN, IN_RNN, AFTER_RNN = range(3)

    @accepts_earlier(handled=KEPT_PROGRAMS)
    def __init__(self, name: str | None = None) -> None:
        require_static("DynamicRNN")
        self.helper = LayerHelper("dynamic_rnn", name=name)
        self.status = self.BEFORE_RNN
        self.cond = self.helper.create_variable_for_type_inference("bool", stop_gradient=True)
        self.while_op = While(self.cond)
        self.outputs: list[Variable] = []
        self._input_arrays: list[Variable] = []
        self._output_arrays: list[Variable] = []
        self._memory_arrays: dict[str, Variable] = {}
        self._updates: list[tuple[Variable, Variable]] = []

    @contextmanager
    def block(self) -> Iterator[None]:
        if self.status != self.BEFORE_RNN:
            raise ValueError("a DynamicRNN has only one block")
        with self._in_own_programs():
            yield from self._loop()

    def _loop(self) -> Iterator[None]:
        self._parent = self.helper.main_program.current_block()
        self.step_idx = fill_constant([1], "int64", 0, force_cpu=True)
        self.status = self.IN_RNN
        with self.while_op.block():
            yield
            self._require_step_input("block")
            increment(self.step_idx)
            for value, array in self._updates:
                array_write(value, self.step_idx, array)
            emit("less_than", X=self.step_idx, Y=self.max_seq_len, Out=self.cond, force_cpu=True)
        self.status = self.AFTER_RNN
        self.outputs = [array_to_lod_tensor(x, self.lod_rank_table) for x in self._output_arrays]

    def step_input(self, x: Variable, level: int = 0) -> Variable:
        """This step's element of each sequence. The first input decides the order and the steps."""
        self._require_inside("step_input", x)
        if not self._input_arrays:
            self.lod_rank_table = self._before("lod_rank_table", "lod_rank_table", X=x, level=level)
            self.max_seq_len = self._before(
                "max_sequence_len", "dynamic_rnn_max_seq_len", RankTable=self.lod_rank_table
            )
            self._before(
                "less_than", "", X=self.step_idx, Y=self.max_seq_len, Out=self.cond, force_cpu=True
            )
        steps = self._by_rank("lod_tensor_to_array", "dynamic_rnn_input_array", x)
        self._input_arrays.append(steps)
        return array_read(steps, self.step_idx)

    def static_input(self, x: Variable) -> Variable:
        """A whole row or sequence of `x` for each sequence that is still running."""
        self._require_inside("static_input", x)
        self._require_step_input("static_input", RuntimeError)
        ranked = self._by_rank(
            "reorder_lod_tensor_by_rank", "dynamic_rnn_static_input_reordered", x
        )
        return shrink_memory(ranked, self.step_idx, self.lod_rank_table)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: Any = "float32",
    ) -> Variable:
        """A state for each sequence, which starts as `init` or as `value` in a given shape.

        `init` is taken to be in rank order already, unless `need_reorder` is set.
        """
        self._require_inside("memory", *([] if init is None else [init]))
        self._require_step_input("memory")
        zero = self.zero_idx
        if init is None:
            if shape is None:
                raise ValueError("DynamicRNN.memory needs init or shape")
            first_step = self._before("read_from_array", "in0", X=self._input_arrays[0], I=zero)
            filling = {"shape": [-1, *shape], "value": float(value), "dtype": VarType.of(dtype)}
            init = self._before(
                "fill_constant_batch_size_like", "mem_init", Input=first_step, **filling
            )
        elif need_reorder:
            init = self._by_rank(
                "reorder_lod_tensor_by_rank", "dynamic_rnn_mem_init_reordered", init
            )
        array = self._before("write_to_array", "dynamic_rnn_mem_array", X=init, I=zero)
        state = shrink_memory(array_read(array, self.step_idx), self.step_idx, self.lod_rank_table)
        self._memory_arrays[state.name] = array
        return state

    def update_memory(self, ex_mem: Variable, new_mem: Variable) -> None:
        """Make `new_mem` the next step's value of `ex_mem`."""
        self._require_inside("update_memory", ex_mem, new_mem)
        if ex_mem.name not in self._memory_arrays:
            raise ValueError(f"{ex_mem.name!r} is not a memory of this DynamicRNN")
        self._updates.append((new_mem, self._memory_arrays[ex_mem.name]))

    def output(self, *outputs: Variable) -> None:
        self._require_inside("output", *outputs)
        for each in outputs:
            name = unique_name.generate(f"{self.helper.name}_output_array_{each.name}")
            array = self._parent.create_var(VarType.LOD_TENSOR_ARRAY, name, dtype=each.dtype)
            self._output_arrays.append(array_write(each, self.step_idx, array))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.status != self.AFTER_RNN:
            raise ValueError("a DynamicRNN gives its results only after its block")
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs

    @cached_property
    def zero_idx(self) -> Variable:
        zero = {"shape": [1], "dtype": VarType.INT64, "value": 0.0}
        return self._before("fill_constant", "zero_idx", **zero, force_cpu=True)

    def _before(self, op_type: str, prefix: str, **arguments: Any) -> Variable:
        """Add an operator ahead of the loop."""
        return emit_in(self._parent, op_type, prefix, **arguments)

    def _by_rank(self, op_type: str, prefix: str, x: Variable) -> Variable:
        return self._before(op_type, prefix, X=x, RankTable=self.lod_rank_table)

    def _require_inside(self, method: str, *variables: Variable) -> None:
        if self.status != self.IN_RNN:
            raise ValueError(f"DynamicRNN.{method} belongs inside `with rnn.block():`")
        for each in variables:
            check_type(f"DynamicRNN.{method}", "each argument", each, Variable)

    def _require_step_input(self, method: str, error: type[Exception] = ValueError) -> None:
        if not self._input_arrays:
            raise error(f"DynamicRNN.{method} needs a call of step_input first")
