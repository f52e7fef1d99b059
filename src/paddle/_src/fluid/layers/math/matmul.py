"""Products between two batches."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.core.shapes import sizes_fit

__all__ = ["bilinear_tensor_product", "cos_sim", "matmul"]


@accepts_2018("x y transpose_x transpose_y name")
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha` times the product of two matrices, or of batches of them on the leading axes.

    Args:
        x: [..., M, K], or a vector [K].
        y: [..., K, N], or a vector [K]. A lone matrix serves the whole batch of the other operand.
        transpose_x: Swap the last two axes of `x` first.
        transpose_y: Swap the last two axes of `y` first.
        alpha: The factor.
        name: A prefix for the names of the variables that it creates.

    Returns:
        [..., M, N].

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 2], [3, 4]]))
    ...     print(layers.matmul(x, x, transpose_y=True).numpy())
    [[ 5. 11.]
     [11. 25.]]
    """
    variables = isinstance(x, Variable) and isinstance(y, Variable)
    if variables and not all(map(sizes_fit, x.shape[:-2], y.shape[:-2])):
        raise ValueError(f"matmul: the leading axes of {list(x.shape)} and {list(y.shape)} differ")
    transposes = {"transpose_X": transpose_x, "transpose_Y": transpose_y}
    return emit("matmul", name, X=x, Y=y, **transposes, alpha=alpha)


@accepts_2018()
@checked(X=WIDE_FLOATS, Y=WIDE_FLOATS)
def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between rows: `sum(X * Y) / (norm(X) * norm(Y))`.

    Args:
        X: [N, D].
        Y: [N, D], or [1, D] to compare every row with one.

    Returns:
        [N, 1], with the LoD of X.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[3, 4]]))
    ...     y = layers.assign(np.float32([[1, 0]]))
    ...     print(layers.cos_sim(x, y).numpy())
    [[0.6]]
    """
    return emit("cos_sim", X=X, Y=Y)


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Variable:
    """x @ W @ y for each pair of rows and each of `size` new matrices W, plus a bias.

    Args:
        x: [N, A].
        y: [N, B].
        size: The number of outputs. The result is [N, size].
        act: The name of an activation to apply to the result, such as "relu".
        name: A prefix for the names of the variables that it creates.
        param_attr: The ParamAttr of the matrices, [size, A, B].
        bias_attr: The ParamAttr of the bias, [1, size], or False for no bias.

    >>> x, y = fluid.data("x", [None, 4]), fluid.data("y", [None, 5])
    >>> layers.bilinear_tensor_product(x, y, 3).shape
    (-1, 3)
    """
    layer = LayerHelper("bilinear_tensor_product", x=x, act=act, name=name)
    dtype = layer.input_dtype("x")
    weight = layer.create_parameter(param_attr, [size, x.shape[1], y.shape[1]], dtype)
    bias = layer.create_parameter(bias_attr, [1, size], dtype, is_bias=True)
    out = layer.emit("bilinear_tensor_product", X=x, Y=y, Weight=weight, Bias=bias)
    return layer.append_activation(out)
