"""Layers that apply a table or a matrix of weights to each row."""

import math
from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import FLOATS, checked
from paddle._src.fluid.layers.spellings import INITIALIZERS, accepts_2018
from refluid.errors import Unsupported
from refluid.ir import VarType

__all__ = ["embedding", "fc", "mul"]


@accepts_2018(
    "input size num_flatten_dims param_attr bias_attr use_mkldnn act is_test name",
    "input size num_flatten_dims param_attr bias_attr act is_test name",
    ignored=["use_cudnn", "is_test"],
    handled=INITIALIZERS,
)
def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer: `act(input @ W + b)`.

    Args:
        input: A variable, or a list of them. Each gets its own W, and the products are summed.
        size: The number of outputs.
        num_flatten_dims: How many leading axes are kept. The rest are flattened into features. -1
            keeps all but the last.
        param_attr: The ParamAttr of W, whose shape is [features, size], or a list with one for each
            input.
        bias_attr: The ParamAttr of b, whose shape is [size], or False for no bias.
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.

    Returns:
        The kept axes and then `size`, with the LoD of `input`.

    >>> x = fluid.data("x", [None, 4, 5])
    >>> layers.fc(x, 3).shape, layers.fc(x, 3, num_flatten_dims=2).shape
    ((-1, 3), (-1, 4, 3))
    """
    layer = LayerHelper(
        "fc", input=input, param_attr=param_attr, bias_attr=bias_attr, act=act, name=name
    )
    dtype = layer.input_dtype()
    products = []
    for x, attr in layer.iter_inputs_and_params():
        if num_flatten_dims == -1:
            num_flatten_dims = len(x.shape) - 1
        # As in 1.8.5, two unknown sizes cancel: pooled images of shape [3, -1, -1] have 3 features.
        features = math.prod(x.shape[num_flatten_dims:])
        weight = layer.create_parameter(attr, [features, size], dtype)
        products.append(layer.emit("mul", X=x, Y=weight, x_num_col_dims=num_flatten_dims))
    total = products[0] if len(products) == 1 else layer.emit("sum", X=products)
    return layer.append_activation(layer.append_bias_op(total, num_flatten_dims))


@accepts_2018()
@checked(x=FLOATS, y=FLOATS)
def mul(
    x: Variable,
    y: Variable,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    name: str | None = None,
) -> Variable:
    """Flatten two tensors to matrices, and multiply those.

    Args:
        x, y: Float tensors.
        x_num_col_dims: How many leading axes of `x` make its rows.
        y_num_col_dims: How many leading axes of `y` make its rows.
        name: A prefix for the names of the variables that it creates.

    Returns:
        A tensor of shape `x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:]`.

    >>> layers.mul(fluid.data("x", [2, 3, 4]), fluid.data("y", [12, 5])).shape
    (2, 5)
    """
    return emit("mul", name, X=x, Y=y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)


@accepts_2018(
    "input size is_sparse padding_idx param_attr dtype", "input size is_sparse param_attr dtype"
)
@checked(input=("int64",))
def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """A row of a new table for each id, in place of the ids' last axis, which is 1.

    `fluid.embedding` takes ids without that axis.

    Args:
        input: int64 ids, [..., 1]. Their LoD is kept.
        size: The table's shape: [number of ids, width].
        is_sparse: The table's gradient holds only the rows that were looked up.
        is_distributed: Must be False: tables are not sharded over servers.
        padding_idx: An id that gives zeros and is not trained. A negative one counts from the end.
        param_attr: The ParamAttr of the table.
        dtype: The table's type.

    >>> words = fluid.data("words", [None, 1], "int64", lod_level=1)
    >>> vectors = layers.embedding(words, [1000, 16])
    >>> vectors.shape, vectors.lod_level
    ((-1, 16), 1)
    """
    options = is_sparse, is_distributed, padding_idx, param_attr, dtype
    return embedding_lookup("lookup_table", input, size, *options)


def embedding_lookup(
    op_type: str,
    ids: Variable,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: Any,
    dtype: Any,
) -> Variable:
    attrs = lookup_attrs(size, is_sparse, is_distributed, padding_idx, dtype)
    layer = LayerHelper("embedding")
    return layer.emit(op_type, W=layer.create_parameter(param_attr, size, dtype), Ids=ids, **attrs)


def lookup_attrs(
    size: Sequence[int], is_sparse: bool, is_distributed: bool, padding_idx: int | None, dtype: Any
) -> dict[str, Any]:
    if is_distributed:
        raise Unsupported("is_distributed=True: refluid does not shard a table over servers")
    if not VarType.of(dtype).is_floating:
        raise TypeError(f"embedding: dtype must be a floating-point type, not {dtype!r}")
    if padding_idx is not None and padding_idx < 0:
        padding_idx += size[0]
    return {"is_sparse": is_sparse, "padding_idx": padding_idx}
