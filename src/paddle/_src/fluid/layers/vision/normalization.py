"""Layers that normalise channels: over the batch, within an image, or by their neighbours."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant, Normal
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.layers.arguments import FLOATS, WIDE_FLOATS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.vision.windows import channel_axis
from refluid.core.shapes import product
from refluid.ir import VarType

__all__ = [
    "affine_channel",
    "batch_norm",
    "group_norm",
    "inplace_abn",
    "instance_norm",
    "lrn",
    "spectral_norm",
]


def _channel_shape(x: Variable, data_layout: str) -> list[int]:
    axis = 1 if channel_axis(data_layout) == 1 else -1
    if len(x.shape) < 2 or x.shape[axis] < 0:
        raise ValueError(f"{x.name} needs a known number of channels, but is {list(x.shape)}")
    return [x.shape[axis]]


def scale_and_bias(
    layer: LayerHelper, param_attr: Any, bias_attr: Any, shape: list[int], dtype: Any
) -> tuple[Variable, Variable]:
    assert bias_attr is not False, f"{layer.layer_type}: bias_attr cannot be False"
    scale = layer.create_parameter(param_attr, shape, dtype, False, Constant(1.0))
    return scale, layer.create_parameter(bias_attr, shape, dtype, is_bias=True)


def running_statistics(
    layer: LayerHelper, names: Sequence[str | None], averaged: bool, shape: list[int], dtype: Any
) -> list[Variable]:
    """The mean and the variance that a batch norm keeps."""
    statistics = []
    for name, first in zip(names, (0.0, 1.0)):
        attr = ParamAttr(name, Constant(first), trainable=False, do_model_average=averaged)
        statistics.append(layer.create_parameter(attr, shape, dtype))
        statistics[-1].stop_gradient = True
    return statistics


def singular_vectors(
    layer: LayerHelper, shape: Sequence[int], dim: int, dtype: Any
) -> tuple[Variable, Variable]:
    """Where a spectral norm's power iteration starts."""
    u, v = (
        layer.create_parameter(None, [size], dtype, False, Normal(0.0, 1.0))
        for size in (shape[dim], product(shape) // shape[dim])
    )
    u.stop_gradient = v.stop_gradient = True
    return u, v


def _standardizing(layer: LayerHelper, shape: list[int], dtype: VarType) -> dict[str, Variable]:
    """The scale and the bias, and the saved statistics, which are numbered before the result."""
    scale, bias = scale_and_bias(layer, layer.param_attr, layer.bias_attr, shape, dtype)
    return {
        "Scale": scale,
        "Bias": bias,
        "SavedMean": layer.create_variable_for_type_inference(dtype, stop_gradient=True),
        "SavedVariance": layer.create_variable_for_type_inference(dtype, stop_gradient=True),
    }


@accepts_2018(
    "input act is_test momentum epsilon param_attr bias_attr data_layout name "
    "moving_mean_name moving_variance_name",
    "input act is_test momentum epsilon param_attr bias_attr data_layout in_place use_mkldnn "
    "name moving_mean_name moving_variance_name",
    "input act is_test momentum epsilon param_attr bias_attr data_layout in_place name "
    "moving_mean_name moving_variance_name do_model_average_for_mean_and_var fuse_with_relu "
    "use_global_stats",
    # Only the MKL-DNN kernel read it.
    ignored=["fuse_with_relu"],
)
@checked(input=FLOATS)
def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Normalize each channel over the batch: `scale * (x - mean) / sqrt(variance + epsilon) +
    bias`.

    Training uses the batch's statistics and keeps running ones, which a test program uses.

    Args:
        input: [N, C], or [N, C, ...] with up to three more axes. The shape is kept.
        act: The name of an activation to apply to the result, such as "relu".
        is_test: Use the running statistics, and leave them as they are.
        momentum: `running = momentum * running + (1 - momentum) * batch`. PyTorch's is 1 minus
            this.
        epsilon: Added to the variance.
        param_attr: The ParamAttr of the scale, [C], which starts at 1.
        bias_attr: The ParamAttr of the bias, [C], which starts at 0.
        data_layout: "NCHW", or "NHWC" for channels last.
        in_place: Give the result the name of `input`.
        name: A prefix for the names of the variables that it creates.
        moving_mean_name: The name of the running mean, [C], which starts at 0.
        moving_variance_name: The name of the running variance, [C], which starts at 1.
        do_model_average_for_mean_and_var: Whether `ModelAverage` covers the running statistics.
        use_global_stats: Use the running statistics in training too, as fine-tuning does.

    >>> y = layers.batch_norm(layers.assign(np.float32([[1], [5]])), epsilon=0.0)
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> exe.run(fetch_list=[y])[0].tolist()
    [[-1.0], [1.0]]
    """
    layer = LayerHelper(
        "batch_norm", param_attr=param_attr, bias_attr=bias_attr, act=act, name=name
    )
    statistics = (moving_mean_name, moving_variance_name), do_model_average_for_mean_and_var
    arguments = _batch_norm_state(layer, input, data_layout, momentum, *statistics)
    out, _, _ = layer.emit(
        "batch_norm",
        X=input,
        Y=input if in_place else None,
        epsilon=epsilon,
        is_test=is_test,
        use_global_stats=use_global_stats,
        data_layout=data_layout,
        **arguments,
    )
    return layer.append_activation(out)


def _batch_norm_state(
    layer: LayerHelper,
    x: Variable,
    data_layout: str,
    momentum: float | Variable,
    names: Sequence[str | None],
    averaged: bool,
) -> dict[str, Any]:
    dtype = VarType.FP32 if x.dtype == VarType.FP16 else x.dtype
    shape = _channel_shape(x, data_layout)
    arguments: dict[str, Any] = _standardizing(layer, shape, dtype)
    running = running_statistics(layer, names, averaged, shape, dtype)
    for slot, statistic in zip(("Mean", "Variance"), running):
        arguments[slot] = arguments[f"{slot}Out"] = statistic
    arguments["MomentumTensor" if isinstance(momentum, Variable) else "momentum"] = momentum
    return arguments


@checked(input=WIDE_FLOATS)
def inplace_abn(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
    act_alpha: float = 1.0,
) -> Variable:
    """`batch_norm` and an activation as one operator, whose result replaces the value of `input`.

    Args:
        act: None, 'identity', 'leaky_relu' or 'elu'.
        act_alpha: The activation's alpha.

    The other arguments are as in `batch_norm`.
    """
    assert act in (None, "identity", "leaky_relu", "elu"), f"inplace_abn has no activation {act!r}"
    layer = LayerHelper("inplace_abn", param_attr=param_attr, bias_attr=bias_attr, name=name)
    statistics = (moving_mean_name, moving_variance_name), do_model_average_for_mean_and_var
    return layer.emit(
        "inplace_abn",
        X=input,
        Y=input,
        epsilon=epsilon,
        is_test=is_test,
        use_global_stats=use_global_stats,
        data_layout=data_layout,
        activation=act or "",
        alpha=act_alpha,
        **_batch_norm_state(layer, input, data_layout, momentum, *statistics),
    )[0]


@checked(input=WIDE_FLOATS)
def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """Normalize each channel of each image: `scale * (x - mean) / sqrt(variance + epsilon) + bias`.

    Args:
        input: Images, [N, C, H, W]. The shape is kept.
        epsilon: Added to the variance.
        param_attr: The ParamAttr of the scale, [C], which starts at 1.
        bias_attr: The ParamAttr of the bias, [C], which starts at 0.
        name: A prefix for the names of the variables that it creates.

    >>> layers.instance_norm(fluid.data("x", [None, 3, 4, 4])).shape
    (-1, 3, 4, 4)
    """
    layer = LayerHelper("instance_norm", param_attr=param_attr, bias_attr=bias_attr, name=name)
    slots = _standardizing(layer, _channel_shape(input, "NCHW"), input.dtype)
    return layer.emit("instance_norm", X=input, epsilon=epsilon, **slots)


@checked(input=WIDE_FLOATS)
def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalize each group of channels of each image to mean 0 and variance 1.

    Args:
        input: Images, [N, C, H, W]. The shape is kept.
        groups: The number of groups of neighboring channels.
        epsilon: Added to the variance.
        param_attr: The ParamAttr of a scale, [C]. Without it there is no scale.
        bias_attr: The ParamAttr of a bias, [C]. Without it there is no bias.
        act: The name of an activation to apply to the result, such as "relu".
        data_layout: "NCHW", or "NHWC" for channels last.
        name: A prefix for the names of the variables that it creates.

    >>> layers.group_norm(fluid.data("x", [None, 6, 4, 4]), groups=2).shape
    (-1, 6, 4, 4)
    """
    layer = LayerHelper("group_norm", act=act, name=name)
    shape, dtype = _channel_shape(input, data_layout), input.dtype
    out = layer.emit(
        "group_norm",
        X=input,
        Scale=layer.create_parameter(param_attr or False, shape, dtype, False, Constant(1.0)),
        Bias=layer.create_parameter(bias_attr or False, shape, dtype, is_bias=True),
        Mean=layer.create_variable(dtype=dtype, stop_gradient=True),
        Variance=layer.create_variable(dtype=dtype, stop_gradient=True),
        Y=layer.create_variable(dtype=dtype),
        groups=groups,
        epsilon=epsilon,
        data_layout=data_layout,
    )
    return layer.append_activation(out)


@checked(weight=WIDE_FLOATS)
def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Variable:
    """Divide a weight by an estimate of its largest singular value.

    Args:
        weight: A tensor with two or more axes, whose shape is kept.
        dim: The axis that makes the matrix's rows. The others make its columns.
        power_iters: How many steps of power iteration refine the estimate.
        eps: Keeps the norms of the two singular vectors above zero.
        name: A prefix for the names of the variables that it creates.
    """
    check_type("spectral_norm", "dim", dim, int)
    check_type("spectral_norm", "power_iters", power_iters, int)
    check_type("spectral_norm", "eps", eps, float)
    layer = LayerHelper("spectral_norm", name=name)
    u, v = singular_vectors(layer, weight.shape, dim, weight.dtype)
    out = layer.create_variable(dtype=weight.dtype)
    return layer.emit(
        "spectral_norm", Weight=weight, U=u, V=v, Out=out, dim=dim, power_iters=power_iters, eps=eps
    )


@accepts_2018()
@checked(input=WIDE_FLOATS)
def lrn(
    input: Variable,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 0.0001,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Local response normalization: `input / (k + alpha * s) ** beta`.

    Args:
        input: Images, [N, C, H, W].
        n: s is the sum of the squares of this many neighboring channels. It is odd.
        data_format: "NCHW", or "NHWC" for channels last.

    >>> y = layers.lrn(layers.ones([1, 1, 1, 1], "float32"), k=3.0, alpha=1.0, beta=1.0)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[[[0.25]]]]
    """
    channel_axis(data_format)
    if len(input.shape) != 4:
        raise ValueError(f"lrn: the input must have 4 axes, not {len(input.shape)}")
    layer = LayerHelper("lrn", name=name)
    base = layer.create_variable_for_type_inference(input.dtype, stop_gradient=True)
    out, _ = layer.emit(
        "lrn", X=input, MidOut=base, n=n, k=k, alpha=alpha, beta=beta, data_format=data_format
    )
    return out


@checked(x=WIDE_FLOATS)
def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """Multiply each channel by its `scale` and add its `bias`, as a frozen batch norm does.

    Args:
        x: [N, C, H, W] or [N, C]. The shape is kept.
        scale, bias: [C].
        data_layout: "NCHW", or "NHWC" for channels last.
        name: A prefix for the names of the variables that it creates.
        act: The name of an activation to apply to the result, such as "relu".

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 1]]))
    ...     scale = layers.assign(np.float32([2, 3]))
    ...     print(layers.affine_channel(x, scale, layers.ones([2], "float32")).numpy())
    [[3. 4.]]
    """
    layer = LayerHelper("affine_channel", name=name, act=act)
    out = layer.emit("affine_channel", X=x, Scale=scale, Bias=bias, data_layout=data_layout)
    return layer.append_activation(out)
