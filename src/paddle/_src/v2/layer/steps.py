"""The graph that a step function builds, which a loop then runs many times."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable
from paddle._src.v2.builder import NetworkBuilder, outer_sequences
from paddle._src.v2.config_base import Fields, Layer, ancestors, layers_in, open_steps
from paddle._src.v2.data_type import DataType
from paddle._src.v2.weights import Weight
from refluid.errors import near_match


class Memory(Layer):
    """The last step's output of the layer `target`, which may be given by name."""

    target: Layer | str | None = None
    boot_layer: Layer | None = None
    boot_bias: Weight | None = None
    boot_id: int | None = None

    def set_input(self, input: Layer) -> None:
        (self.target,) = layers_in(input, self.name)

    def first(self, at: NetworkBuilder, batch: Variable) -> Fields:
        """Its value at the first step, for each row or outermost sequence of `batch`."""
        if self.boot_layer:
            return carried(at, self.boot_layer)
        filled, batch = layers.fill_constant_batch_size_like, outer_sequences(batch)
        if self.boot_id is not None:
            return {"id": filled(batch, [-1, 1], "int64", self.boot_id)}
        value = filled(batch, [-1, self.size], "float32", 0.0)
        if self.boot_bias and self.activation:
            value = self.activation(value + at.weight(self.boot_bias))
        return {"value": value}


def supplied_by_loop(at: NetworkBuilder) -> NoReturn:
    raise ValueError("only its own recurrent_group can compute it")


def carried(at: NetworkBuilder, layer: Layer) -> Fields:
    """The variables that take a layer into a loop, out of it, or to its next step."""
    fields = at.fields[layer]
    kept: Fields = {key: fields[key] for key in ("id", "columns", "entries") if key in fields}
    return {"value": at.rows(layer)} | kept if "value" in fields else kept


def mapped(function: Callable[[Variable], Variable], fields: Fields) -> Fields:
    return {key: function(x) for key, x in fields.items()}


def placeholder_like(source: Layer, layer_type: str, parents: Sequence[Layer], level: int) -> Layer:
    """A layer that holds the same kind of rows as another, on the other side of a loop's edge."""
    layer = Layer(source.name, layer_type, parents, source.activation, source.num_filters)
    layer.size, layer.kind, layer.frame, layer.level = source.size, source.kind, source.frame, level
    layer.activates = True
    return layer


class StepNetwork:
    """Collects the layers that are made inside `with step.building():`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.layers_by_name: dict[str, Layer] = {}
        # For each layer that the loop supplies a step of, the whole sequence.
        self.inputs: dict[Layer, Layer] = {}
        self.outputs: list[Layer] = []
        self.graph: list[Layer] = []
        # The outer layers that every step sees whole, and each memory's layer.
        self.statics: list[Layer] = []
        self.memories: dict[Memory, Layer] = {}

    @contextmanager
    def building(self) -> Iterator[None]:
        open_steps.append(self)
        try:
            yield
        finally:
            open_steps.pop()

    def step_of(self, sequence: Layer) -> Layer:
        layer = placeholder_like(sequence, "step_input", [], sequence.level - 1).define(
            supplied_by_loop
        )
        self.inputs[layer] = sequence
        return layer

    def close(self, outputs: Any) -> None:
        """Find what the step function's outputs need, now and in later steps."""
        self.outputs = layers_in(outputs, f"the result of the step of {self.name}")
        if not self.outputs:
            raise ValueError(f"the step of {self.name} must return a layer")
        for layer in ancestors(self.outputs, self._inputs_of):
            (self.graph if layer.step is self else self.statics).append(layer)

    def _inputs_of(self, layer: Layer) -> list[Layer]:
        if layer.step is not self:
            return []
        if not isinstance(layer, Memory):
            return layer.parents
        target = layer.target
        if isinstance(target, str):
            hint = near_match(target, self.layers_by_name)
            layer.require(target in self.layers_by_name, f"the step has no layer {target!r}.{hint}")
            target = self.layers_by_name[target]
        if target is None:
            raise ValueError(f"{layer.name}: a memory without a name needs set_input")
        if layer.kind == DataType.Dense:
            layer.require_size(target, layer.size)
        self.memories[layer] = target
        return [target]

    def loop_layer(self, layer_type: str) -> Layer:
        """Start the layer of the whole loop, which owns the step's parameters."""
        boots = [memory.boot_layer for memory in self.memories if memory.boot_layer]
        layer = Layer(self.name, layer_type, [*self.inputs.values(), *self.statics, *boots], size=0)
        layer.weights = [weight for inner in self.graph for weight in inner.weights]
        layer.level = 0
        return layer
