"""Layers that only hold others."""

from collections.abc import Iterable, Iterator
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer

__all__ = ["LayerList", "ParameterList", "Sequential"]


class Sequential(Layer):
    """Calls `layers` one after another. Each is given alone, or in a pair after its name.

    >>> from paddle.fluid.dygraph import Linear
    >>> with fluid.dygraph.guard():
    ...     net = fluid.dygraph.Sequential(Linear(4, 8, act="relu"), Linear(8, 3))
    ...     net(layers.ones([2, 4], "float32")).shape
    [2, 3]
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = layers and isinstance(layers[0], tuple)
        for name, layer in layers if named else enumerate(layers):
            self.add_sublayer(str(name), layer)

    def _key(self, name: Any) -> str:
        by_position = isinstance(name, int) and str(name) not in self._sub_layers
        return list(self._sub_layers)[name] if by_position else str(name)

    def __getitem__(self, name: Any) -> Layer:
        return self._sub_layers[self._key(name)]

    def __setitem__(self, name: Any, layer: Layer) -> None:
        self.add_sublayer(
            self._key(name) if isinstance(name, int) and name < 0 else str(name), layer
        )

    def __delitem__(self, name: Any) -> None:
        del self._sub_layers[self._key(name)]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class ParameterList(Layer):
    """A list whose parameters belong to the layer that has it. It starts with `parameters`."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, idx: Any) -> Any:
        return list(self)[idx]

    def __setitem__(self, idx: int, parameter: Any) -> None:
        self.add_parameter(list(self._parameters)[idx], parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> "ParameterList":
        self.add_parameter(str(len(self)), parameter)
        return self


class LayerList(Layer):
    """A list whose layers belong to the layer that has it. It starts with `sublayers`."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def _renumber(self, layers: list[Layer]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    def __getitem__(self, idx: Any) -> Any:
        return LayerList(list(self)[idx]) if isinstance(idx, slice) else list(self)[idx]

    def __setitem__(self, idx: int, sublayer: Layer) -> None:
        self.add_sublayer(list(self._sub_layers)[idx], sublayer)

    def __delitem__(self, idx: Any) -> None:
        layers = list(self)
        del layers[idx]
        self._renumber(layers)

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def append(self, sublayer: Layer) -> "LayerList":
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        layers = list(self)
        layers.insert(index, sublayer)
        self._renumber(layers)

    def extend(self, sublayers: Iterable[Layer]) -> "LayerList":
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self
