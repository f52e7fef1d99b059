"""One step of a GRU or an LSTM, as a `Layer` that makes its parameters when first called."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

from paddle._src.fluid.dygraph.layer_object_helper import LayerObjectHelper
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.layers.math.activations import sigmoid, tanh
from paddle._src.fluid.layers.math.elementwise import elementwise_add
from paddle._src.fluid.layers.math.matmul import matmul
from paddle._src.fluid.layers.tensor.joining import concat, split

Activation = Callable[[Variable], Variable]


def suffixed(attr: Any, suffix: str) -> Any:
    """A copy of a parameter's attributes in which the name, if there is one, is longer."""
    attr = copy.copy(ParamAttr._to_attr(attr))
    if attr and attr.name:
        attr.name += suffix
    return attr


class _Unit(Layer):
    # How many gates each weight serves, by what its name ends in.
    _GATE_COUNTS: ClassVar[dict[str, int]]

    def __init__(
        self, name_scope: str, hidden_size: int, param_attr: Any, bias_attr: Any, dtype: Any
    ) -> None:
        super().__init__(name_scope, dtype)
        self._full_name = unique_name.generate(f"{name_scope}/{type(self).__name__}")
        self._helper = LayerObjectHelper(self._full_name)
        self._hidden_size, self._param_attr, self._bias_attr = hidden_size, param_attr, bias_attr

    def _build_once(self, input: Variable, *states: Variable, **named: Variable) -> None:
        if input.shape[-1] <= 0:
            raise ValueError(f"{self.full_name()} needs an input of known width, not {input.shape}")
        rows = input.shape[-1] + self._hidden_size
        for kind, attr, leading in (
            ("weight", self._param_attr, [rows]),
            ("bias", self._bias_attr, []),
        ):
            for suffix, count in self._GATE_COUNTS.items():
                shape = [*leading, count * self._hidden_size]
                made = self.create_parameter(
                    shape, suffixed(attr, suffix), self._dtype, not leading
                )
                setattr(self, f"{suffix}_{kind}", made)


def _project(
    input: Variable, hidden: Variable, weight: Variable, bias: Variable | None
) -> Variable:
    product = matmul(concat([input, hidden], 1), weight)
    return product if bias is None else elementwise_add(product, bias)


class BasicGRUUnit(_Unit):
    """Called with an input and the last hidden state, it gives the next."""

    _GATE_COUNTS: ClassVar = {"_gate": 2, "_candidate": 1}

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        self._gate_activation = gate_activation or sigmoid
        self._activation = activation or tanh

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        gates = _project(input, pre_hidden, self._gate_weight, self._gate_bias)
        reset, update = split(self._gate_activation(gates), 2, 1)
        candidate = self._activation(
            _project(input, reset * pre_hidden, self._candidate_weight, self._candidate_bias)
        )
        return update * pre_hidden + (1 - update) * candidate


class BasicLSTMUnit(_Unit):
    """Called with an input, the last hidden state and the last cell, it gives the next two.

    It always uses sigmoid and tanh. So did 1.8.5, and weights trained there depend on that.
    """

    _GATE_COUNTS: ClassVar = {"": 4}

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        if gate_activation not in (None, sigmoid) or activation not in (None, tanh):
            message = "as in 1.8.5, an LSTM unit's gate_activation and activation have no effect"
            warnings.warn(message, stacklevel=2)
        self._forget_bias = float(forget_bias)

    def forward(
        self, input: Variable, pre_hidden: Variable, pre_cell: Variable
    ) -> tuple[Variable, Variable]:
        gates = _project(input, pre_hidden, self._weight, self._bias)
        admit, candidate, forget, show = split(gates, 4, -1)
        cell = pre_cell * sigmoid(forget + self._forget_bias) + sigmoid(admit) * tanh(candidate)
        return tanh(cell) * sigmoid(show), cell
