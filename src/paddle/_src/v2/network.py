"""A topology as a Fluid program, with the names that feed it and read it."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from paddle._src.fluid.framework import Program, program_guard, unique_name
from paddle._src.v2 import settings
from paddle._src.v2.builder import NetworkBuilder
from paddle._src.v2.config_base import Layer
from paddle._src.v2.data_feeder import DataFeeder, feed_names
from paddle._src.v2.data_type import InputType
from refluid.core.values import Ragged
from refluid.errors import FormatError, Unsupported
from refluid.formats.program import encode_program
from refluid.formats.unpickler import read_pickle
from refluid.runtime import prepare

if TYPE_CHECKING:
    from paddle._src.v2.parameters import Parameters
    from paddle._src.v2.topology import Topology

_ORIGINAL_INPUT_TYPE = "paddle.trainer.PyDataProvider2.InputType"


@dataclass
class Network:
    """`outputs` has, for each layer that can be read, the variable of each field."""

    program: Program
    data_types: list[tuple[str, InputType]]
    frames: dict[str, tuple[int, int]] = field(default_factory=dict)
    outputs: dict[str, dict[str, str]] = field(default_factory=dict)
    # The shape in which the program takes each parameter.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The data layers that a cost or an evaluator reads directly.
    labels: set[str] = field(default_factory=set)

    @classmethod
    @contextmanager
    def building(
        cls, topology: Topology, training: bool
    ) -> Iterator[tuple[Network, NetworkBuilder]]:
        """Lower a topology. Inside the `with`, Fluid's layers add to its program."""
        shapes = {name: weight.shape for name, weight in topology.weights.items()}
        network = cls(Program(), topology.data_type(), shapes=shapes)
        judged = [layer.parents for layer in topology.graph if layer.coeff is not None]
        judged += [evaluator.inputs for evaluator in topology.evaluators]
        network.labels = {x.name for inputs in judged for x in inputs if x.data_type}
        with program_guard(network.program, Program()), unique_name.guard():
            builder = NetworkBuilder(topology.weights, training)
            builder.add(topology.graph)
            network.frames = builder.frames
            yield network, builder

    @classmethod
    def for_inference(cls, topology: Topology) -> Network:
        with cls.building(topology, training=False) as (network, builder):
            network.expose(builder, topology.layers)
        return network

    def expose(self, builder: NetworkBuilder, layers: Iterable[Layer]) -> None:
        for layer in layers:
            fields = builder.fields[layer]
            names: dict[str, str] = {
                key: fields[key].name for key in ("id", "prob") if key in fields
            }
            if "value" in fields:
                names["value"] = builder.rows(layer).name
            self.outputs[layer.name] = names

    @property
    def feed_variables(self) -> dict[str, str]:
        """For each of the feeder's arrays, the variable that takes it."""
        names = [each for name, kind in self.data_types for each in feed_names(name, kind)]
        return {name: feed_variable(name, self.shapes) for name in names}

    def feeder(self, feeding: Any) -> DataFeeder:
        return DataFeeder(self.data_types, feeding, self.frames, self.labels)

    def run(
        self, parameters: Parameters, feed: Mapping[str, Any], fetches: Iterable[str]
    ) -> dict[str, Ragged]:
        """The fetched variables by name. They may view the parameters."""
        device, names = settings.place.device, list(dict.fromkeys(fetches))
        scope = parameters.scope_for(self.shapes, device)
        feed = {feed_variable(name, self.shapes): value for name, value in feed.items()}
        results = prepare(self.program.ir, tuple(feed), tuple(names), device).run(
            scope, feed.values()
        )
        return {name: Ragged(*parts) for name, parts in zip(names, results)}

    def write(self, file: IO[bytes]) -> None:
        record = {
            "program": encode_program(self.program.ir),
            "data_types": [(name, t.dim, t.seq_type, t.type) for name, t in self.data_types],
            "frames": self.frames,
            "outputs": self.outputs,
            "shapes": self.shapes,
        }
        pickle.dump(record, file, protocol=4)

    @classmethod
    def read(cls, file: IO[bytes]) -> Network:
        source = str(getattr(file, "name", "the topology"))
        record = read_pickle(file, source, records=[_ORIGINAL_INPUT_TYPE])
        if isinstance(record, dict) and record.keys() & {"protobin", b"protobin"}:
            raise Unsupported(
                f"{source} is a topology of the original engine, which refluid does not read: "
                "build the layers and pass output_layer. The parameters load as they are."
            )
        try:
            return cls(
                Program.parse_from_string(record["program"]),
                [(name, InputType(*fields)) for name, *fields in record["data_types"]],
                dict(record["frames"]),
                {name: dict(fields) for name, fields in record["outputs"].items()},
                {name: tuple(shape) for name, shape in record["shapes"].items()},
            )
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{source} is not a saved topology, or is damaged") from error


def feed_variable(name: str, parameters: Iterable[str]) -> str:
    """A data layer may have the name of a parameter, but two Fluid variables may not."""
    return f"{name}@data" if name in parameters else name


def field_array(name: str, fetched: Ragged) -> np.ndarray:
    """A copy of a field as programs expect it: ids are flat int32."""
    array = fetched.rows.numpy(force=True)
    return array.astype(np.int32).ravel() if name == "id" else array.copy()
