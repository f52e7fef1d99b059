"""Groups of layers that often go together."""

from collections.abc import Sequence, Sized
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import FLOATS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]


@accepts_2018(
    "input num_filters filter_size pool_size pool_stride act param_attr pool_type use_cudnn "
    "use_mkldnn"
)
def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int | Sequence[int],
    pool_size: int | Sequence[int],
    pool_stride: int | Sequence[int],
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: int | Sequence[int] = 1,
    conv_padding: Any = 0,
    conv_dilation: int | Sequence[int] = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """`conv2d`, then `pool2d`.

    Args:
        conv_*: The convolution's `stride`, `padding`, `dilation` and `groups`.
        pool_size, pool_stride, pool_padding, pool_type, global_pooling: As in `layers.pool2d`.

    The other arguments are as in `layers.conv2d`.

    >>> images = fluid.data("x", [None, 1, 28, 28])
    >>> fluid.nets.simple_img_conv_pool(images, 20, 5, pool_size=2, pool_stride=2, act="relu").shape
    (-1, 20, 12, 12)
    """
    window = filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    maps = layers.conv2d(input, num_filters, *window, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(
        maps, pool_size, pool_type, pool_stride, pool_padding, global_pooling, use_cudnn
    )


@accepts_2018(defaulted=["conv_batchnorm_drop_rate"])
def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: int | Sequence[int],
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: int | Sequence[int] = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """A block of VGG: a convolution for each of `conv_num_filter`, then one pooling.

    Args:
        input: Images, [N, C, H, W].
        conv_filter_size, conv_padding, param_attr: One value for all the convolutions, or a list
            with a value for each. So are the next two.
        conv_with_batchnorm: Put a `batch_norm` between the convolution and its activation.
        conv_batchnorm_drop_rate: Dropout after that. Without a batch norm there is none.
        conv_act: The name of the activation of them all.
        pool_size, pool_stride, pool_type: As in `layers.pool2d`.
        use_cudnn: Does not change the result.

    >>> images = fluid.data("x", [None, 3, 8, 8])
    >>> fluid.nets.img_conv_group(images, [4, 6], pool_size=2, pool_stride=2).shape
    (-1, 6, 4, 4)
    """
    if not isinstance(conv_num_filter, list | tuple):
        raise TypeError(f"img_conv_group: conv_num_filter is a list, not {conv_num_filter!r}")
    count = len(conv_num_filter)

    def for_each(option: Any) -> Any:
        if not isinstance(option, Sized):
            return [option] * count
        if len(option) != count:
            raise ValueError(f"img_conv_group has {count} convolutions, but an option is {option}")
        return option

    norms = conv_with_batchnorm, conv_batchnorm_drop_rate
    options = map(for_each, (conv_filter_size, conv_padding, param_attr, *norms))
    maps = input
    for filters, size, padding, attr, with_norm, drop_rate in zip(conv_num_filter, *options):
        act = None if with_norm else conv_act
        maps = layers.conv2d(
            maps, filters, size, padding=padding, param_attr=attr, use_cudnn=use_cudnn, act=act
        )
        if with_norm:
            maps = layers.batch_norm(maps, conv_act)
            if abs(drop_rate) > 1e-5:
                maps = layers.dropout(maps, drop_rate)
    return layers.pool2d(maps, pool_size, pool_type, pool_stride, use_cudnn=use_cudnn)


@accepts_2018()
@checked(input=WIDE_FLOATS)
def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Variable:
    """`sequence_conv`, then `sequence_pool`: a row of `num_filters` for each sequence.

    The other arguments are as in `layers.sequence_conv`.

    Args:
        pool_type: As in `layers.sequence_pool`, such as "max" or "sqrt".
        act: The name of the convolution's activation.

    >>> fluid.nets.sequence_conv_pool(fluid.data("x", [None, 8], lod_level=1), 16, 3).shape
    (-1, 16)
    """
    features = layers.sequence_conv(
        input, num_filters, filter_size, param_attr=param_attr, bias_attr=bias_attr, act=act
    )
    return layers.sequence_pool(features, pool_type)


@accepts_2018()
@checked(input=FLOATS)
def glu(input: Variable, dim: int = -1) -> Variable:
    """A gated linear unit: `a * sigmoid(b)`, where a and b are the halves of `input` along `dim`.

    >>> fluid.nets.glu(fluid.data("x", [None, 8])).shape
    (-1, 4)
    """
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


@checked(queries=WIDE_FLOATS, keys=WIDE_FLOATS, values=WIDE_FLOATS)
def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Variable:
    """`softmax(queries @ keys.T / sqrt(width)) @ values`, for each head.

    Args:
        queries: [batch, queries, width].
        keys, values: [batch, steps, width] and [batch, steps, value width].
        num_heads: With several, each input first passes through an fc of its own, and is then cut
            into so many parts, whose width is the one above.
        dropout_rate: Dropout on the softmax's weights.

    >>> queries, memory = fluid.data("q", [None, 2, 8]), fluid.data("m", [None, 5, 8])
    >>> fluid.nets.scaled_dot_product_attention(queries, memory, memory, num_heads=2).shape
    (-1, 2, 8)
    """
    inputs = [queries, keys, values]
    _check_attention(inputs, num_heads)
    scale = (keys.shape[2] // num_heads) ** -0.5
    if num_heads > 1:
        projected = [layers.fc(x, x.shape[2], num_flatten_dims=2) for x in inputs]
        queries, keys, values = (_split_heads(x, num_heads) for x in projected)
    scores = layers.matmul(layers.scale(queries, scale), keys, transpose_y=True)
    # 1.8.5 has two reshapes here, which the names of later variables count.
    weights = LayerHelper("reshape2").emit("softmax", X=scores)
    unique_name.generate("reshape2")
    if dropout_rate:
        weights = layers.dropout(weights, dropout_rate)
    mixed = layers.matmul(weights, values)
    if num_heads == 1:
        return mixed
    return layers.reshape(layers.transpose(mixed, [0, 2, 1, 3]), [0, 0, inputs[2].shape[2]])


def _split_heads(x: Variable, heads: int) -> Variable:
    return layers.transpose(layers.reshape(x, [0, 0, heads, x.shape[2] // heads]), [0, 2, 1, 3])


def _check_attention(inputs: list[Variable], heads: int) -> None:
    dtypes = {x.dtype if isinstance(x, Variable) else None for x in inputs}
    if dtypes not in ({VarType.FP16}, {VarType.FP32}, {VarType.FP64}):
        raise TypeError("attention needs three variables of one floating-point dtype")
    queries, keys, values = (x.shape for x in inputs)
    shapes = f"queries are {queries}, keys {keys} and values {values}"
    if not len(queries) == len(keys) == len(values) == 3:
        raise ValueError(f"attention needs inputs of [batch, steps, width], but {shapes}")
    if queries[2] != keys[2] or keys[1] != values[1]:
        raise ValueError(f"keys need the queries' width and the values' steps, but {shapes}")
    if heads < 1 or keys[2] % heads or values[2] % heads:
        raise ValueError(f"{heads} heads cannot share the widths equally: {shapes}")
