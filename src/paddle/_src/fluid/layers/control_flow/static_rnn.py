"""A recurrence over the first axis of dense tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from paddle._src.fluid.framework import Block, Variable, unique_name
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import check_type
from paddle._src.fluid.layers.control_flow.blocks import (
    BlockGuard,
    append_owner,
    outer_variables,
    parent_of,
)
from paddle._src.fluid.layers.spellings import KEPT_PROGRAMS, KeepsPrograms
from refluid.core.shapes import sizes_fit


@dataclass
class _Memory:
    init: Variable
    updated: Variable | None = None


class StaticRNN(KeepsPrograms):
    """Runs the layers inside `with rnn.step():` once for each slice of its inputs along axis 0.

    Calling the object afterwards gives each output with its steps stacked.

    Args:
        name: A prefix for the names of the variables that it creates.

    >>> x = layers.ones([3, 1, 1], "float32")
    >>> first = layers.zeros([1, 1], "float32")
    >>> rnn = layers.StaticRNN()
    >>> with rnn.step():
    ...     before = rnn.memory(init=first)
    ...     total = before + rnn.step_input(x)
    ...     rnn.update_memory(before, total)
    ...     rnn.step_output(total)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[rnn()])[0].ravel().tolist()
    [1.0, 2.0, 3.0]
    """

    @accepts_earlier(handled=KEPT_PROGRAMS)
    def __init__(self, name: str | None = None) -> None:
        require_static("StaticRNN")
        check_type("StaticRNN", "name", name, str, type(None))
        self.helper = LayerHelper("static_rnn", name=name)
        self.memories: dict[str, _Memory] = {}
        self.inputs: list[Variable] = []
        self.outputs: list[Variable] = []
        self.seq_len: int | None = None
        self._block: Block | None = None
        self._complete = False

    @contextmanager
    def step(self) -> Iterator[None]:
        with self._in_own_programs(), BlockGuard(self.helper.main_program) as self._block:
            try:
                yield
                self._append_operator(self._block)
            finally:
                self._block = None
        self._complete = True

    def _parent(self, method: str) -> Block:
        if self._block is None:
            raise ValueError(f"StaticRNN.{method} belongs inside `with rnn.step():`")
        return parent_of(self._block)

    def step_input(self, x: Variable) -> Variable:
        """This step's slice of `x`."""
        self._parent("step_input")
        check_type("StaticRNN.step_input", "x", x, Variable)
        if self.seq_len is None:
            self.seq_len = x.shape[0]
        elif not sizes_fit(self.seq_len, x.shape[0]):
            raise ValueError(f"{x.name!r} has {x.shape[0]} steps, the first input {self.seq_len}")
        self.inputs.append(x)
        return self.helper.create_variable(x.type, x.name, x.shape[1:], x.dtype)

    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """A state that starts as `init`, or as a constant with the batch size of `batch_ref`."""
        parent = self._parent("memory")
        check_type("StaticRNN.memory", "init", init, Variable, type(None))
        check_type("StaticRNN.memory", "shape", shape, list, tuple, type(None))
        check_type("StaticRNN.memory", "batch_ref", batch_ref, Variable, type(None))
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("StaticRNN.memory needs init, or else both shape and batch_ref")
            # A step's slice has the name of the whole input, which is what the parent block sees.
            init = emit_in(
                parent,
                "fill_constant_batch_size_like",
                f"{self.helper.name}@memory_boot",
                Input=parent._var_recursive(batch_ref.name),
                shape=shape,
                dtype=batch_ref.dtype,
                value=init_value,
                input_dim_idx=ref_batch_dim_idx,
                output_dim_idx=init_batch_dim_idx,
            )
        name = unique_name.generate(f"{self.helper.name}@mem")
        self.memories[name] = _Memory(init)
        return self.helper.create_variable(name=name, dtype=init.dtype, shape=init.shape)

    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Make `var` the next step's value of `mem`."""
        check_type("StaticRNN.update_memory", "mem", mem, Variable)
        check_type("StaticRNN.update_memory", "var", var, Variable)
        if mem.name not in self.memories:
            raise ValueError(f"{mem.name!r} is not a memory of this StaticRNN")
        self.memories[mem.name].updated = var

    def step_output(self, o: Variable) -> None:
        parent = self._parent("step_output")
        check_type("StaticRNN.step_output", "o", o, Variable)
        step = self._renamed(o)
        shape = [-1 if self.seq_len is None else self.seq_len, *step.shape]
        self.outputs.append(parent.create_var(name=step.name, shape=shape, dtype=step.dtype))

    def output(self, *outputs: Variable) -> None:
        for each in outputs:
            self.step_output(each)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._complete and self.outputs):
            raise ValueError("a StaticRNN gives results only after a step that calls output")
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs

    def _renamed(self, var: Variable) -> Variable:
        return self.helper.emit("rnn_memory_helper", X=var, dtype=var.dtype)

    def _append_operator(self, block: Block) -> None:
        states = []
        for memory in self.memories.values():
            if memory.updated is None:
                raise ValueError(f"the memory that starts as {memory.init.name!r} is never updated")
            states.append(self._renamed(memory.updated).name)
        inputs = {
            "inputs": self.inputs,
            "initial_states": [memory.init for memory in self.memories.values()],
            "parameters": outer_variables(block)[0],
        }
        attrs = {"has_states": bool(states), "ex_states": list(self.memories), "states": states}
        append_owner(block, "recurrent", inputs, {"outputs": self.outputs}, "step_scopes", **attrs)
