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
    """`alpha` times the product of two matrices, or of batches of them on the leading axes."""
    variables = isinstance(x, Variable) and isinstance(y, Variable)
    if variables and not all(map(sizes_fit, x.shape[:-2], y.shape[:-2])):
        raise ValueError(f"matmul: the leading axes of {list(x.shape)} and {list(y.shape)} differ")
    transposes = {"transpose_X": transpose_x, "transpose_Y": transpose_y}
    return emit("matmul", name, X=x, Y=y, **transposes, alpha=alpha)


@accepts_2018()
@checked(X=WIDE_FLOATS, Y=WIDE_FLOATS)
def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between each row of X and the same row, or the only row, of Y."""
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
    """x @ W @ y for each pair of rows and each of `size` new matrices W, plus a bias."""
    layer = LayerHelper("bilinear_tensor_product", x=x, act=act, name=name)
    dtype = layer.input_dtype("x")
    weight = layer.create_parameter(param_attr, [size, x.shape[1], y.shape[1]], dtype)
    bias = layer.create_parameter(bias_attr, [1, size], dtype, is_bias=True)
    out = layer.emit("bilinear_tensor_product", X=x, Y=y, Weight=weight, Bias=bias)
    return layer.append_activation(out)
