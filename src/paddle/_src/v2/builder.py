"""Turns layers into the operators of the current Fluid program."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, default_main_program
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.optimizer.clip import ErrorClipByValue
from paddle._src.v2.config_base import Fields, Layer
from paddle._src.v2.data_type import DataType
from paddle._src.v2.weights import Weight
from refluid.errors import EnforceNotMet

_KINDS = {
    DataType.Dense: "dense vectors",
    DataType.SparseNonValue: "sparse vectors",
    DataType.SparseValue: "sparse vectors",
    DataType.Index: "integers",
}


class NetworkBuilder:
    """The variables of the layers lowered so far, in the forms that a layer may ask for.

    An image keeps its four axes until a layer needs rows, so that Fluid's passes can fuse it.
    """

    def __init__(self, weights: Mapping[str, Weight], training: bool) -> None:
        self.training = training
        self.fields: dict[Layer, Fields] = {}
        # The height and width that image layers assume for each data layer.
        self.frames: dict[str, tuple[int, int]] = {}
        block = default_main_program().global_block()
        self.parameters = {
            name: block.create_parameter(
                name=name, shape=weight.shape, dtype="float32", trainable=not weight.attr.is_static
            )
            for name, weight in weights.items()
        }
        for parameter in self.parameters.values():
            parameter.stop_gradient = not parameter.trainable

    def inside(self, known: Mapping[Layer, Fields]) -> Self:
        """A lowering for the body of a loop."""
        inner = copy.copy(self)
        inner.fields = dict(known)
        return inner

    def add(self, graph: Iterable[Layer]) -> None:
        """Lower layers, each after its inputs."""
        for layer in graph:
            if layer in self.fields:
                continue
            try:
                result = layer.lower(self)
                fields = dict(result) if isinstance(result, dict) else {"value": result}
                self.fields[layer] = self._finished(layer, fields)
            except (EnforceNotMet, TypeError, ValueError) as error:
                error.add_note(f"in the layer {layer.full_name!r}, built at {layer.origin}")
                raise

    def _finished(self, layer: Layer, fields: Fields) -> Fields:
        for field in fields.keys() & {"value", "id", "state"}:
            fields[field] = self._in_sequences(layer, fields[field])
        if "value" not in fields:
            return fields
        x, act, extra = fields["value"], layer.activation, layer.extra
        if layer.bias:
            x = x if layer.bias.shape == x.shape[1:2] else _flat(x, layer.size)
            x = layers.elementwise_add(x, self.weight(layer.bias), axis=1)
        if act and not layer.activates:
            x = _flat(x, layer.size) if "softmax" in act.name else x
            if not (extra.drop_rate or extra.error_clipping_threshold):
                fields[f"before_{act.name}"] = _flat(x, layer.size) if act.name == "sigmoid" else x
            x = act(x)
        if extra.drop_rate:
            x = layers.dropout(x, float(extra.drop_rate), is_test=not self.training)
        if extra.error_clipping_threshold and self.training:
            x = layers.assign(x)
            x.error_clip = ErrorClipByValue(extra.error_clipping_threshold)
        return fields | {"value": x}

    def _in_sequences(self, layer: Layer, x: Variable) -> Variable:
        """Some operators drop the LoD, but a layer's rows stay in its input's sequences."""
        if not layer.level or x.lod_level == layer.level:
            return x
        like = self.any(next(parent for parent in layer.parents if parent.level == layer.level))
        return emit("lod_reset", X=x, Y=like)

    def weight(self, weight: Weight) -> Variable:
        parameter = self.parameters[weight.name]
        if parameter.shape == weight.shape:
            return parameter
        return layers.reshape(parameter, list(weight.shape))

    def rows(self, layer: Layer) -> Variable:
        """A dense layer as a matrix."""
        return _flat(self._field(layer, "value", DataType.Dense), layer.size)

    def ids(self, layer: Layer) -> Variable:
        """An integer layer as one column."""
        return self._field(layer, "id", DataType.Index)

    def like(self, model: Fields, layer: Layer) -> Fields:
        """The fields of a layer that `model` has too."""
        read = {"value": self.rows, "id": self.ids}
        return {key: read[key](layer) if key in read else self.fields[layer][key] for key in model}

    def any(self, layer: Layer) -> Variable:
        """A variable with the layer's rows and sequences, whatever it holds."""
        fields = self.fields[layer]
        if "columns" in fields:
            return layers.sequence_pool(layers.cast(fields["columns"], "float32"), "sum")
        return fields["value"] if "value" in fields else fields["id"]

    def numbers(self, layer: Layer) -> Variable:
        """A label or a weight of any kind as a dense matrix."""
        fields = self.fields[layer]
        if "columns" in fields:
            sparse = {"Columns": fields["columns"], "Entries": fields.get("entries")}
            return emit("v2_densify", **sparse, width=layer.size)
        return self.rows(layer) if "value" in fields else layers.cast(fields["id"], "float32")

    def image(self, layer: Layer, shape: Sequence[int], spatial: bool = True) -> Variable:
        """A dense layer as [rows, channels, height, width]. The layout matters if `spatial`."""
        x = self._field(layer, "value", DataType.Dense)
        if layer.data_type and spatial:
            self.frames[layer.name] = shape[1], shape[2]
        return x if x.shape[1:] == tuple(shape) else layers.reshape(x, [-1, *shape])

    def alike(self, inputs: Sequence[Layer], from_axis: int) -> list[Variable]:
        """Dense layers as images if their shapes agree from an axis on, and else as matrices."""
        values = [self._field(each, "value", DataType.Dense) for each in inputs]
        agree = len({(len(x.shape), x.shape[from_axis:]) for x in values}) == 1
        return values if agree else [self.rows(each) for each in inputs]

    def times(self, layer: Layer, matrix: Variable, squared: bool = False) -> Variable:
        """A layer times a matrix, perhaps with both squared. Sparse rows stay sparse."""
        fields = self.fields[layer]
        if "columns" in fields:
            terms = self.lookup(matrix, fields["columns"])
            terms = layers.square(terms) if squared else terms
            if entries := fields.get("entries"):
                terms = terms * (layers.square(entries) if squared else entries)
            return layers.sequence_pool(terms, "sum")
        if squared:
            return layers.mul(layers.square(self.rows(layer)), layers.square(matrix))
        if layer.matmul and layer.parents[0] in self.fields:
            return layer.matmul(self, matrix)
        return layers.mul(self.rows(layer), matrix)

    def lookup(self, table: Variable, ids: Variable) -> Variable:
        """A row of the table for each id, and zeros for -1."""
        return emit("lookup_table", W=table, Ids=ids, is_sparse=self.training, skip_minus_one=True)

    def _field(self, layer: Layer, field: str, kind: int) -> Variable:
        if field not in self.fields[layer]:
            raise TypeError(f"{layer.name!r} holds {_KINDS[layer.kind]}, not {_KINDS[kind]}")
        return self.fields[layer][field]


def _flat(x: Variable, size: int) -> Variable:
    return x if len(x.shape) == 2 else layers.reshape(x, [-1, size])


def outer_sequences(x: Variable) -> Variable:
    """Rows in their outermost sequences, with any sub-sequences run together."""
    return emit("v2_outer_sequences", X=x) if x.lod_level > 1 else x


def row_sums(x: Variable) -> Variable:
    return layers.reduce_sum(x, 1, keep_dim=True)


def total(terms: Iterable[Variable]) -> Variable:
    first, *rest = terms
    return sum(rest, first)
