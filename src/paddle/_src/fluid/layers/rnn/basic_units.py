"""One step of a GRU or an LSTM, as an object that makes its parameters when first called."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

from paddle._src.fluid.framework import Parameter, Variable, unique_name
from paddle._src.fluid.framework.layer_helper import LayerHelper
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


class _Unit:
    def __init__(
        self, name_scope: str, hidden_size: int, param_attr: Any, bias_attr: Any, dtype: Any
    ) -> None:
        # 1.8.5 draws a name for the scope alone too, which shifts those of later layers.
        unique_name.generate(name_scope)
        self._helper = LayerHelper(f"{name_scope}/{type(self).__name__}")
        self._hidden_size, self._dtype = hidden_size, dtype
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self._weights: list[Parameter] = []
        self._biases: list[Parameter | None] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    forward: Callable[..., Any]

    def full_name(self) -> str:
        return self._helper.name

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [each for each in (*self._weights, *self._biases) if each]

    def _build(self, input: Variable, gate_counts: dict[str, int]) -> None:
        """Make a weight and a bias for each suffix, unless they exist."""
        if self._weights:
            return
        if input.shape[-1] <= 0:
            raise ValueError(f"{self.full_name()} needs an input of known width, not {input.shape}")
        create, rows = self._helper.create_parameter, input.shape[-1] + self._hidden_size
        widths = {suffix: count * self._hidden_size for suffix, count in gate_counts.items()}
        self._weights = [
            create(suffixed(self._param_attr, suffix), [rows, width], self._dtype)
            for suffix, width in widths.items()
        ]
        self._biases = [
            create(suffixed(self._bias_attr, suffix), [width], self._dtype, is_bias=True)
            for suffix, width in widths.items()
        ]

    def _project(self, index: int, input: Variable, hidden: Variable) -> Variable:
        product = matmul(concat([input, hidden], 1), self._weights[index])
        bias = self._biases[index]
        return elementwise_add(product, bias) if bias else product


class BasicGRUUnit(_Unit):
    """Called with an input and the last hidden state, it gives the next."""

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
        self._build(input, {"_gate": 2, "_candidate": 1})
        reset, update = split(self._gate_activation(self._project(0, input, pre_hidden)), 2, 1)
        candidate = self._activation(self._project(1, input, reset * pre_hidden))
        return update * pre_hidden + (1 - update) * candidate


class BasicLSTMUnit(_Unit):
    """Called with an input, the last hidden state and the last cell, it gives the next two.

    It always uses sigmoid and tanh. So did 1.8.5, and weights trained there depend on that.
    """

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
        self._build(input, {"": 4})
        admit, candidate, forget, show = split(self._project(0, input, pre_hidden), 4, -1)
        cell = pre_cell * sigmoid(forget + self._forget_bias) + sigmoid(admit) * tanh(candidate)
        return tanh(cell) * sigmoid(show), cell
