"""A network with what a trainer reads from it: the cost, gradients and evaluators' inputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from paddle._src.fluid import layers
from paddle._src.fluid.framework import as_list
from paddle._src.fluid.framework.backward import append_backward, error_clip_callback
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.builder import NetworkBuilder, total
from paddle._src.v2.network import Network, field_array
from paddle._src.v2.parameters import Parameters
from paddle._src.v2.topology import Topology
from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged
from refluid.ir import VarType


class BatchResult(NamedTuple):
    """What one batch gave. `tallies` has an item for each evaluator."""

    cost: float
    tallies: list[Any]
    gradients: dict[str, Tensor | SparseRows]
    outputs: dict[str, dict[str, Ragged]]


class LayerOutputs:
    """An event's `gm`: the last batch's outputs of the costs, and of the layers given a name."""

    def __init__(self) -> None:
        self.outputs: dict[str, dict[str, Ragged]] = {}

    def getLayerOutputs(self, layer_names: Any) -> dict[str, dict[str, np.ndarray]]:
        """For each name, the layer's 'value' or 'id'."""
        for name in as_list(layer_names):
            if name not in self.outputs:
                raise ValueError(f"{name!r} is not a layer that the program named outside a step")
        return {
            name: {key: field_array(key, value) for key, value in self.outputs[name].items()}
            for name in as_list(layer_names)
        }


class Objective:
    def __init__(self, topology: Topology, training: bool) -> None:
        self._topology = topology
        with Network.building(topology, training) as (self.network, builder):
            sums = (layers.reduce_sum(builder.rows(each)) for each in topology.layers)
            self._cost = total(sums).name
            builder.add(layer for each in topology.evaluators for layer in each.inputs)
            self._judged: list[list[str]] = [[] for _ in topology.evaluators]
            self._read(builder, gradients=False)
            # Reading a layer keeps it from being fused, so those with automatic names are not read.
            chosen = [x for x in topology.graph if "__" not in x.name and not x.matmul]
            self.network.expose(builder, [*topology.layers, *chosen] if training else [])
            self._gradients = self._differentiate(builder) if training else {}
            self._read(builder, gradients=True)
        groups = [*self._judged, *self._gradients.values()]
        groups += [list(fields.values()) for fields in self.network.outputs.values()]
        self._fetches = [self._cost, *(name for group in groups for name in group)]

    def _read(self, builder: NetworkBuilder, gradients: bool) -> None:
        for names, each in zip(self._judged, self._topology.evaluators):
            if each.reads_gradients == gradients:
                names += (x.name for x in each.read(builder, *each.inputs))

    def _differentiate(self, builder: NetworkBuilder) -> dict[str, list[str]]:
        """The variables of each parameter's gradient: one, or the row numbers and the rows."""
        graph, outputs = self._topology.graph, self._topology.layers
        costs = {x: x.coeff for x in graph if x.coeff is not None} or dict.fromkeys(outputs, 1.0)
        loss = total(layers.reduce_sum(builder.rows(x)) * coeff for x, coeff in costs.items())
        found = {}
        for parameter, gradient in append_backward(loss, callbacks=[error_clip_callback]):
            is_sparse = gradient.type is VarType.SELECTED_ROWS
            parts = emit("v2_gradient_rows", X=gradient) if is_sparse else [gradient]
            found[parameter.name] = [part.name for part in parts]
        return found

    def run(self, parameters: Parameters, feed: Mapping[str, Any]) -> BatchResult:
        fetched = self.network.run(parameters, feed, self._fetches)
        gradients: dict[str, Tensor | SparseRows] = {}
        for name, (*ids, values) in self._gradients.items():
            rows, height = fetched[values].rows, self.network.shapes[name][0]
            gradients[name] = SparseRows(fetched[ids[0]].rows, rows, height) if ids else rows
        tallies = [
            evaluator.tally(*(fetched[name] for name in names))
            for evaluator, names in zip(self._topology.evaluators, self._judged)
        ]
        outputs = {
            layer: {key: fetched[name] for key, name in fields.items()}
            for layer, fields in self.network.outputs.items()
        }
        return BatchResult(fetched[self._cost].rows.item(), tallies, gradients, outputs)
