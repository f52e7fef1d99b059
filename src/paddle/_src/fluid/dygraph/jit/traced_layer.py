"""`TracedLayer`: the operators that one call of a layer ran, as a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.dygraph.jit.live_program import LiveProgram, chosen, run, save
from paddle._src.fluid.dygraph.jit.nests import leaves
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import Program, VarBase, Variable, mode
from refluid.core.interpreter import bind, current_interpreter, interpreting
from refluid.core.primitive import Primitive
from refluid.formats.paths import StrPath
from refluid.ops import lookup

__all__ = ["TracedLayer"]


class _Recorder:
    """Runs each operator at once, and adds it to a program too."""

    is_eager, runs_programs = True, False

    def __init__(self) -> None:
        self.program, self._eager = LiveProgram(), current_interpreter()
        # The values are kept, so that no other takes their ids.
        self.known: dict[int, tuple[VarBase, Variable]] = {}

    def variable(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.variable(each) for each in value]
        return self.known[id(value)][1] if id(value) in self.known else value

    def __call__(
        self,
        op: Primitive,
        values: Sequence[Any],
        attrs: dict[str, Any],
        out: Mapping[str, Any] | None,
        name: str | None,
    ) -> Any:
        inputs, state = self.variable(values), {}
        for slot, target in (out or {}).items():
            if isinstance(target, VarBase) and target.rows is not None:
                if target.persistable:
                    state[slot] = self.variable(target)
                elif id(target) not in self.known:
                    self._keep_old_value(target)
        found = self._eager(op, values, dict(attrs), out, name)
        with self.program.building():
            built = bind(op, *inputs, out=state, **attrs)
        for value, var in zip(leaves(found), leaves(built)):
            if value is not None and var is not None and not var.persistable:
                self.known[id(value)] = value, var
        return found

    def _keep_old_value(self, target: VarBase) -> None:
        name = self.program._variable_for(target).name
        self.program.state[name] = VarBase.wrap(target.rows.detach().clone(), target.lod)


class TracedLayer:
    """A program that shares a layer's weights. `trace` makes one.

    It keeps the branches that its example took, and the sizes that Python read from `shape`.

    Args:
        program, parameters: The program, and the variables whose values it reads.
        feed_names, fetch_names: Its inputs and its outputs, in order.

    >>> with fluid.dygraph.guard():
    ...     net, x = fluid.dygraph.Linear(4, 3), layers.ones([2, 4], "float32")
    ...     _, traced = fluid.dygraph.TracedLayer.trace(net, [x])
    ...     traced([np.ones((5, 4), "float32")])[0].shape
    (5, 3)
    """

    def __init__(
        self,
        program: Program,
        parameters: Sequence[VarBase],
        feed_names: Sequence[str],
        fetch_names: Sequence[str],
    ) -> None:
        self._program, self._state = program, {each.name: each for each in parameters}
        self._feed_names, self._fetch_names = list(feed_names), list(fetch_names)

    @property
    def program(self) -> Program:
        return self._program

    @staticmethod
    def trace(layer: Layer, inputs: Any) -> tuple[Any, "TracedLayer"]:
        """Call `layer(*inputs)`, and return its outputs and the traced layer."""
        mode.require_dygraph("TracedLayer.trace")
        if not isinstance(layer, Layer):
            raise AssertionError(f"trace takes a Layer, not {type(layer).__name__}")
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        recorder = _Recorder()
        program, feeds = recorder.program, list[Variable]()
        for value in (each for each in leaves(inputs) if isinstance(each, VarBase)):
            if id(value) in recorder.known:
                raise ValueError("a variable is given twice, so the trace cannot tell its inputs")
            feed = program.add_feed(f"feed_{len(feeds)}", value.shape, value.dtype, value.lod_level)
            recorder.known[id(value)] = value, feed
            feeds.append(feed)
        with interpreting(recorder):
            outputs = layer(*inputs)
        fetches: list[str] = []
        with program.building():
            for value in leaves(outputs):
                if not isinstance(value, VarBase):
                    raise TypeError(f"a traced layer returns Variables, not {type(value).__name__}")
                fetch = program.global_block().create_var(name=f"fetch_{len(fetches)}")
                bind(lookup("assign"), recorder.variable(value), out={"Out": fetch})
                fetches.append(fetch.name)
        for feed in feeds:
            feed.redeclare(shape=(-1, *feed.shape[1:]))
        traced = TracedLayer(program, [], [feed.name for feed in feeds], fetches)
        traced._state = program.state
        return outputs, traced

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """Accept the strategies of a `CompiledProgram`. On one place they change no result."""

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """The outputs for a list of variables or arrays."""
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self._feed_names):
            raise AssertionError(f"give a list of {len(self._feed_names)} inputs")
        values = (each if isinstance(each, VarBase) else VarBase(each) for each in inputs)
        feeds = dict(zip(self._feed_names, values))
        with torch.no_grad():
            results = run(self._program.ir, self._state, feeds, tuple(self._fetch_names))
        return [each.numpy() for each in results]

    def save_inference_model(
        self,
        dirname: StrPath,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """Save it in test mode. `feed` and `fetch` are positions, by default all."""
        ports = chosen(self._feed_names, feed), chosen(self._fetch_names, fetch)
        save(dirname, self._program, self._state, *ports)
