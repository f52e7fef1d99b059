"""The part of the graph that some outputs need."""

from collections import Counter, OrderedDict
from typing import IO, Any

from paddle._src.refusals import unsupported
from paddle._src.v2.config_base import Layer, ancestors, layers_in
from paddle._src.v2.data_type import InputType
from paddle._src.v2.network import Network
from paddle._src.v2.weights import Weight


class Topology:
    """`layers` are the outputs. `extra_layers` are computed too, for their evaluators."""

    def __init__(self, layers: Any, extra_layers: Any = None) -> None:
        self.layers = layers_in(layers, "a topology")
        if not self.layers:
            raise ValueError("a topology needs an output layer")
        self.graph = ancestors([*self.layers, *layers_in(extra_layers, "extra_layers")])
        for name, count in Counter(layer.name for layer in self.graph).items():
            if count > 1:
                raise ValueError(f"the network has {count} layers named {name!r}")
        for layer in self.graph:
            layer.require(not layer.step, "it was made in a step function, which must return it")
        self.weights = _first_definitions(self.graph)
        present = set(self.graph)
        self.evaluators = [
            evaluator
            for layer in self.graph
            for evaluator in layer.evaluators
            if present.issuperset(evaluator.needs)
        ]

    def get_layer(self, name: str) -> Layer | None:
        return next((layer for layer in self.graph if layer.name == name), None)

    def data_layers(self) -> dict[str, Layer]:
        return OrderedDict((layer.name, layer) for layer in self.graph if layer.data_type)

    def data_type(self) -> list[tuple[str, InputType]]:
        """The name and type of each data layer, in the order that they were made."""
        return [(layer.name, layer.data_type) for layer in self.graph if layer.data_type]

    def use_sparse_updater(self) -> bool:
        """Whether any parameter has `sparse_update`."""
        return any(weight.attr.sparse_update for weight in self.weights.values())

    def serialize_for_inference(self, stream: IO[Any]) -> None:
        """Write what `Inference(parameters, fileobj=...)` reads."""
        Network.for_inference(self).write(getattr(stream, "buffer", stream))

    @unsupported("refluid does not offer ModelConfig: print the topology to see it")
    def proto(self) -> Any:
        """Not offered."""

    def __str__(self) -> str:
        lines = [
            f"{layer.name}: {layer.layer_type}({', '.join(p.name for p in layer.parents)})"
            f" of size {layer.size}"
            for layer in self.graph
        ]
        lines += [f"{name}: {list(w.dims or [w.size])}" for name, w in self.weights.items()]
        return "\n".join(lines)


def _first_definitions(graph: list[Layer]) -> dict[str, Weight]:
    found: dict[str, Weight] = {}
    for weight in sorted((w for layer in graph for w in layer.weights), key=lambda w: w.order):
        first = found.setdefault(weight.name, weight)
        if first.size != weight.size:
            raise ValueError(
                f"the shared parameter {weight.name!r} has the shape {list(first.shape)} "
                f"in one layer and {list(weight.shape)} in another"
            )
    return found
