"""Layers that multiply by a matrix, or look up its rows."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.layers.nn.linear import lookup_attrs

__all__ = ["BilinearTensorProduct", "Embedding", "Linear"]


class Linear(Layer):
    """`act(input @ weight + bias)`, over the last axis of the input.

    Args:
        param_attr: The ParamAttr of `weight`, whose shape is [input_dim, output_dim].
        bias_attr: The ParamAttr of `bias`, or False for none.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act = act
        self.weight = self.create_parameter([input_dim, output_dim], param_attr, dtype)
        self.bias = self.create_parameter([output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit("matmul", X=input, Y=self.weight)
        return self._helper.bias_and_activation(out, self.bias, len(out.shape) - 1, self._act)


class BilinearTensorProduct(Layer):
    """`act(x @ weight[i] @ y + bias[i])` for each row and each of `output_dim` matrices.

    Args:
        name: What the result is called in a program, after the layer's own name.
        param_attr: The ParamAttr of `weight`, whose shape is [output_dim, input1_dim, input2_dim].
        bias_attr: The ParamAttr of `bias`, whose shape is [1, output_dim], or False for none.
    """

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._input1_dim, self._input2_dim, self._output_dim = input1_dim, input2_dim, output_dim
        self._name, self._act = name, act
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self.weight = self.create_parameter([output_dim, input1_dim, input2_dim], param_attr, dtype)
        self.bias = self.create_parameter([1, output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, x: Variable, y: Variable) -> Variable:
        out = None if self._name is None else self.create_variable(self._name, False, self._dtype)
        out = self._helper.emit(
            "bilinear_tensor_product", X=x, Y=y, Weight=self.weight, Bias=self.bias, Out=out
        )
        return self._helper.append_activation(out, self._act)


class Embedding(Layer):
    """A row of `weight` for each id, on a new last axis: ids [n, 1] give [n, 1, width].

    Args:
        size: The shape of `weight`: the number of ids and the width.
        is_sparse: Whether its gradient holds only the rows that were looked up.
        padding_idx: An id that gives zeros, and whose row is not trained.
    """

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._attrs = lookup_attrs(size, is_sparse, is_distributed, padding_idx, dtype)
        self._size, self._is_sparse, self._is_distributed = size, is_sparse, is_distributed
        self._padding_idx = -1 if padding_idx is None else self._attrs["padding_idx"]
        self._param_attr = param_attr
        self.weight = self.create_parameter(size, param_attr, dtype)

    def forward(self, input: Variable) -> Variable:
        return self._helper.emit("lookup_table_v2", W=self.weight, Ids=input, **self._attrs)
