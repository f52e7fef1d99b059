"""Layers that multiply by a matrix, or look up its rows."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.mode import may_fuse
from paddle._src.fluid.layers.nn.linear import lookup_attrs
from refluid.core.interpreter import bind
from refluid.ops.math.linear import fc

__all__ = ["BilinearTensorProduct", "Embedding", "FC", "Linear"]
_FUSED_ACTIVATIONS = (None, "relu", "sigmoid", "tanh")


class _Member:
    """Finds a parameter sooner than `__getattr__`, which Python calls only after raising."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type) -> Any:
        try:
            return layer._parameters[self._name]
        except (AttributeError, KeyError):
            raise AttributeError(f"{owner.__name__} has no {self._name!r}") from None


class Linear(Layer):
    """`act(input @ weight + bias)`, over the last axis of the input.

    Args:
        input_dim, output_dim: The size of that axis, before and after.
        param_attr: The ParamAttr of `weight`, whose shape is [input_dim, output_dim].
        bias_attr: The ParamAttr of `bias`, or False for none.

    >>> with fluid.dygraph.guard():
    ...     fluid.dygraph.Linear(4, 3)(layers.ones([2, 5, 4], "float32")).shape
    [2, 5, 3]
    """

    weight: Any = _Member()
    bias: Any = _Member()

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
        if self._act in _FUSED_ACTIVATIONS and may_fuse():
            axes = 1 if getattr(getattr(input, "rows", None), "ndim", 0) == 2 else -1
            inputs = input, self.weight, self.bias
            return bind(fc, *inputs, in_num_col_dims=axes, activation_type=self._act)
        out = self._helper.emit("matmul", X=input, Y=self.weight)
        return self._helper.bias_and_activation(out, self.bias, len(out.shape) - 1, self._act)


class FC(Layer):
    """`layers.fc` as the layer of 1.5 and 1.6, which makes its parameters at the first call.

    Args:
        size: The number of outputs.
        num_flatten_dims: How many leading axes are kept. The rest are flattened into features.
        param_attr: The ParamAttr of `weight`, or a list with one for each of a list of inputs.
        bias_attr: The ParamAttr of `bias`, or False for none.
        is_test: Has no effect.
    """

    def __init__(
        self,
        name_scope: str,
        size: int,
        num_flatten_dims: int = 1,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        is_test: bool = False,
        dtype: Any = "float32",
    ) -> None:
        self._init_nested(name_scope)
        self._size, self._num_flatten_dims, self._dtype = size, num_flatten_dims, dtype
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act

    def _build_once(self, input: Any) -> None:
        pairs = self._helper.iter_inputs_and_params(input, self._param_attr)
        for index, (x, attr) in enumerate(pairs):
            name = f"_w{index or ''}"
            if name not in self._parameters:
                shape = [math.prod(x.shape[self._num_flatten_dims :]), self._size]
                self.add_parameter(name, self.create_parameter(shape, attr, self._dtype))
        if "_b" not in self._parameters:
            self._b = self.create_parameter([self._size], self._bias_attr, self._dtype, True)

    def forward(self, input: Any) -> Variable:
        emit, axis = self._helper.emit, self._num_flatten_dims
        products = [
            emit("mul", X=x, Y=self._parameters[f"_w{index or ''}"], x_num_col_dims=axis)
            for index, x in enumerate(self._helper.variables(input))
        ]
        total = emit("sum", X=products) if products[1:] else products[0]
        return self._helper.bias_and_activation(total, self._b, axis, self._act)

    weight = property(lambda self: self._w, lambda self, value: setattr(self, "_w", value))
    bias = property(lambda self: self._b, lambda self, value: setattr(self, "_b", value))


class BilinearTensorProduct(Layer):
    """`act(x @ weight[i] @ y + bias[i])` for each row and each of `output_dim` matrices.

    Args:
        input1_dim, input2_dim: The widths of x and of y.
        name: What the result is called in a program, after the layer's own name.
        param_attr: The ParamAttr of `weight`, whose shape is [output_dim, input1_dim, input2_dim].
        bias_attr: The ParamAttr of `bias`, whose shape is [1, output_dim], or False for none.
    """

    @accepts_scope(
        "size name act param_attr bias_attr",
        sized=lambda x, y, size, **given: (
            given
            | {
                "input1_dim": x.shape[1],
                "input2_dim": y.shape[1],
                "output_dim": size,
                "dtype": x.dtype,
            }
        ),
    )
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
        is_distributed: Must be False: tables are not sharded over servers.
        padding_idx: An id that gives zeros, and whose row is not trained.
        param_attr: The ParamAttr of `weight`.

    >>> with fluid.dygraph.guard():
    ...     fluid.dygraph.Embedding([1000, 16])(layers.ones([2, 5], "int64")).shape
    [2, 5, 16]
    """

    @accepts_scope("size is_sparse is_distributed padding_idx param_attr dtype")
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
        # With a name scope, it drops the ids' last axis of 1, as it did until 1.6.
        op_type = "lookup_table" if self._is_nested else "lookup_table_v2"
        return self._helper.emit(op_type, W=self.weight, Ids=input, **self._attrs)

    _w = property(lambda self: self.weight, lambda self, value: setattr(self, "weight", value))
