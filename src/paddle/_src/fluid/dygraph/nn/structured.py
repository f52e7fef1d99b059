"""Layers for sequences and trees."""

import warnings
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.error_context import call_site_level
from paddle._src.fluid.framework.mode import require_static

__all__ = ["GRUUnit", "TreeConv"]

_ACTIVATION_CODES = {"identity": 0, "sigmoid": 1, "tanh": 2, "relu": 3}


class GRUUnit(Layer):
    """One step of a GRU of size / 3 units, whose input is already projected to `size`.

    Called with that and the last hidden state, it gives the next, which is
    `(1 - update) * hidden + update * candidate`, then `reset * hidden` and the gates.

    Args:
        param_attr: The ParamAttr of `weight`, whose shape is [size / 3, size].
        bias_attr: The ParamAttr of `bias`, whose shape is [1, size], or False for none.
        activation: "identity", "sigmoid", "tanh" or "relu", as is `gate_activation`.
        origin_mode: It had no effect in 1.8.5, and weights trained there depend on that.
    """

    @accepts_scope("size param_attr bias_attr activation gate_activation origin_mode dtype")
    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        for name in {activation, gate_activation} - _ACTIVATION_CODES.keys():
            raise ValueError(f"GRUUnit: {name!r} is none of {', '.join(_ACTIVATION_CODES)}")
        if origin_mode:
            message = "as in 1.8.5, a GRUUnit's origin_mode has no effect"
            warnings.warn(message, stacklevel=call_site_level())
        self.activation = _ACTIVATION_CODES[activation]
        self.gate_activation = _ACTIVATION_CODES[gate_activation]
        units = size // 3
        self._bias_attr, self._bias_size = bias_attr, [1, 3 * units]
        self.weight = self.create_parameter([units, 3 * units], param_attr, dtype)
        self.bias = self.create_parameter(self._bias_size, bias_attr, dtype, is_bias=True)

    def forward(self, input: Variable, hidden: Variable) -> tuple[Variable, Variable, Variable]:
        gates, remembered, new = self._helper.emit(
            "gru_unit",
            Input=input,
            HiddenPrev=hidden,
            Weight=self.weight,
            Bias=self.bias,
            activation=self.activation,
            gate_activation=self.gate_activation,
        )
        return new, remembered, gates


class TreeConv(Layer):
    """Filter each node of a tree with those less than `max_depth` levels below it.

    It takes nodes [batch, nodes, feature_size] and int32 edges [batch, edges, 2], and gives
    [batch, nodes, output_size, num_filters]. An edge is a parent and a child, counted from 1.

    Args:
        feature_size, output_size, num_filters: The sizes of those axes.
        param_attr: The ParamAttr of `weight`, which is [feature_size, 3, output_size, num_filters].
        bias_attr: The ParamAttr of `bias`, one for each filter. There is none unless this is given.
    """

    @accepts_scope(
        "output_size num_filters max_depth act param_attr bias_attr name",
        sized=lambda x, _, **given: given | {"feature_size": x.shape[2], "dtype": x.dtype},
    )
    def __init__(
        self,
        feature_size: int,
        output_size: int,
        num_filters: int = 1,
        max_depth: int = 2,
        act: str | None = "tanh",
        param_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._feature_size, self._output_size = feature_size, output_size
        self._num_filters, self._max_depth, self._name = num_filters, max_depth, name
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act
        self.bias = self.create_parameter([num_filters], bias_attr or False, dtype, is_bias=True)
        shape = [feature_size, 3, output_size, num_filters]
        self.weight = self.create_parameter(shape, param_attr, dtype)

    def forward(self, nodes_vector: Variable, edge_set: Variable) -> Variable:
        out = self._helper.emit(
            "tree_conv",
            NodesVector=nodes_vector,
            EdgeSet=edge_set,
            Filter=self.weight,
            Out=self.create_variable(self._name, False, self._dtype) if self._name else None,
            max_depth=self._max_depth,
        )
        return self._helper.bias_and_activation(out, self.bias, 3, self._act)


class SequenceConv(Layer):
    """`layers.sequence_conv`, sized at the first call. It only builds programs."""

    def __init__(
        self,
        name_scope: str,
        num_filters: int,
        filter_size: int = 3,
        filter_stride: int = 1,
        padding: Any = None,
        bias_attr: Any = None,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        require_static("SequenceConv")
        super().__init__(name_scope)
        self._num_filters, self._filter_size = num_filters, filter_size
        self._filter_stride, self._padding = filter_stride, padding
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act

    def _build_once(self, input: Variable) -> None:
        shape = [self._filter_size * input.shape[1], self._num_filters]
        self.weight = self.create_parameter(shape, self._param_attr, input.dtype)
        self.bias = self.create_parameter(shape[1:], self._bias_attr, input.dtype, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit(
            "sequence_conv",
            X=input,
            Filter=self.weight,
            contextStride=self._filter_stride,
            contextStart=-(self._filter_size // 2),
            contextLength=self._filter_size,
        )
        return self._helper.bias_and_activation(out, self.bias, 1, self._act)


class RowConv(Layer):
    """`layers.row_conv`, sized at the first call. It only builds programs."""

    def __init__(
        self,
        name_scope: str,
        future_context_size: int,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        require_static("RowConv")
        super().__init__(name_scope)
        self._future_context_size = future_context_size
        self._param_attr, self._act = param_attr, act

    def _build_once(self, input: Variable) -> None:
        shape = [self._future_context_size + 1, input.shape[-1]]
        self.weight = self.create_parameter(shape, self._param_attr, input.dtype)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit("row_conv", X=input, Filter=self.weight)
        return self._helper.append_activation(out, self._act)
