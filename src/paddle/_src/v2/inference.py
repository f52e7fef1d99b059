"""Runs a trained network."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from paddle._src.fluid.execution.executor import Executor, scope_guard
from paddle._src.fluid.framework import as_list
from paddle._src.fluid.io import save_inference_model
from paddle._src.v2 import settings
from paddle._src.v2.network import Network, field_array
from paddle._src.v2.parameters import Parameters
from paddle._src.v2.topology import Topology
from refluid.formats.paths import StrPath

__all__ = ["Inference", "infer"]


class Inference:
    """A network in test mode: from its output layers, or from `serialize_for_inference`'s file.

    Args:
        parameters: A `Parameters`. Later changes to it are seen.
        output_layer: A layer, or a list of them.
        fileobj: An open file of a serialized topology, in place of `output_layer`.
    """

    def __init__(
        self, parameters: Parameters, output_layer: Any = None, fileobj: IO[Any] | None = None
    ) -> None:
        if output_layer is not None:
            self._network = Network.for_inference(Topology(output_layer))
        elif fileobj is not None:
            self._network = Network.read(getattr(fileobj, "buffer", fileobj))
        else:
            raise ValueError("an Inference needs output_layer or fileobj")
        self._parameters = parameters
        parameters.scope_for(self._network.shapes, settings.place.device)

    def iter_infer(
        self, input: Sequence[Any], feeding: Any = None
    ) -> Iterator[list[dict[str, np.ndarray]]]:
        """Yield, for the one batch, the fields of each output layer."""
        network = self._network
        if len(input):
            names = [name for fields in network.outputs.values() for name in fields.values()]
            fetched = network.run(self._parameters, network.feeder(feeding)(input), names)
            yield [
                {field: field_array(field, fetched[name]) for field, name in fields.items()}
                for fields in network.outputs.values()
            ]

    def iter_infer_field(self, field: Any, **kwargs: Any) -> Iterator[list[np.ndarray]]:
        """Yield, for each output layer, the chosen fields."""
        self._check_fields(field)
        for results in self.iter_infer(**kwargs):
            for result in results:
                yield [result[name] for name in as_list(field)]

    def infer(
        self, input: Sequence[Any], field: Any = "value", flatten_result: bool = True, **kwargs: Any
    ) -> Any:
        """A field ('value', 'id' or 'prob') for a list of samples, or a list of several fields.

        Output layers follow one another along axis 0, or in a list without `flatten_result`.

        Args:
            input: The samples, each a tuple. Pass `feeding` as for `paddle.infer`.
        """
        by_field = zip(*self.iter_infer_field(field, input=input, **kwargs))
        results = [np.concatenate(each) if flatten_result else list(each) for each in by_field]
        return results[0] if len(results) == 1 else results

    def save_inference_model(self, dirname: StrPath, field: Any = "value") -> list[str]:
        """Save a Fluid inference model that gives these fields. Returns the names of its feeds."""
        self._check_fields(field)
        network, block = self._network, self._network.program.global_block()
        feeds = list(network.feed_variables.values())
        targets = [
            block.var(out[key]) for out in network.outputs.values() for key in as_list(field)
        ]
        with scope_guard(self._parameters.scope_for(network.shapes, settings.place.device)):
            executor = Executor(settings.place)
            save_inference_model(dirname, feeds, targets, executor, network.program)
        return feeds

    def _check_fields(self, wanted: Any) -> None:
        for layer, fields in self._network.outputs.items():
            for field in as_list(wanted):
                if field not in fields:
                    raise ValueError(f"{layer!r} has no field {field!r}, only {sorted(fields)}")


def infer(
    output_layer: Any,
    parameters: Parameters,
    input: Sequence[Any],
    feeding: Any = None,
    field: Any = "value",
) -> Any:
    """Run a list of samples as one batch. To run many batches, make one `Inference`.

    Args:
        output_layer: A layer, or a list of them, whose results follow one another along axis 0.
        parameters: A `Parameters` that has all that those layers need.
        input: The samples, each a tuple with a column for each data layer.
        feeding: A dict from data layers' names to columns, or those names in order. By default the
            columns are in the order that the data layers were made.
        field: "value", "id" or "prob", or a list of them for a list of results.

    Returns:
        An array with a row for each sample, or for each step of each sequence.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> y = layer.fc(x, 3)
    >>> paddle.infer(y, paddle.parameters.create(y), [(np.ones(8),), (np.zeros(8),)]).shape
    (2, 3)
    """
    return Inference(parameters, output_layer).infer(input, field, feeding=feeding)
