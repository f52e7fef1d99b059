"""Image operators that are being trained on a CPU, with the operators that give their gradients.

Those have kernels for all but rare inputs, so their references simply run the forward one again.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.core.dispatch import reference_mode
from refluid.core.interpreter import bind
from refluid.core.primitive import REGISTRY, Tag, operator
from refluid.core.values import Ragged
from refluid.core.vjp import recomputed_gradients
from refluid.ir import VarSpec
from refluid.ops.math.pointwise_grads import sum_to
from refluid.ops.state.places import shard_sizes
from refluid.ops.vision.conv_chain import ConvLayer
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import (
    batch_norm_train,
    fused_conv2d,
    residual_for,
    to_channels_last,
    with_residual,
)
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout, channels_first, in_layout
from refluid.ops.vision.pooling import PoolingType
from refluid.ops.vision.windows import PaddingAlgorithm, Sizes

_POOL = REGISTRY["pool2d"]

to_channels_last.vjp(lambda grad: grad)


@reference_mode()
def _pull_back(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    """`grad` may have the shape to which a residual has broadcast the result."""
    return recomputed_gradients(lambda *given: function(*given).expand_as(grad), inputs, grad)


def _conv_shape(*specs: Any, layer: ConvLayer, data_format: Layout, epilogue: Epilogue) -> Any:
    attrs = layer.unfused(data_format)[1]
    return fused_conv2d.output_specs(specs, attrs | {"epilogue": epilogue})[0]


@operator(
    "Input, Residual, LodSource, Filter, Bias -> Output",
    infer=_conv_shape,
    lod_from="LodSource",
    no_grad=["LodSource"],
    tags={Tag.FRESH},
    internal=True,
)
def trained_conv2d(
    x: Tensor,
    residual: Tensor | None,
    lod_source: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    layer: ConvLayer,
    data_format: Layout,
    epilogue: Epilogue,
) -> Tensor:
    attrs = layer.unfused(data_format)[1]
    return fused_conv2d(x, residual, lod_source, weight, bias, **attrs, epilogue=epilogue)


@operator(
    "Grad, Input, Filter, Addend -> Out",
    infer=lambda grad, x: x,
    lod_from="Input",
    tags={Tag.FRESH},
    internal=True,
)
def conv2d_input_grad(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    addend: Tensor | None,
    *,
    layer: ConvLayer,
    data_format: Layout,
) -> Tensor:
    """`addend` is another term of the same gradient."""
    conv2d, attrs = layer.unfused(data_format)
    (found,) = _pull_back(lambda images: conv2d(images, weight, **attrs), grad, x)
    return found if addend is None else found + addend


@operator(
    "Grad, Input, Filter -> Out",
    infer=lambda grad, x, weight: weight,
    tags={Tag.FRESH},
    internal=True,
)
def conv2d_filter_grad(
    grad: Tensor, x: Tensor, weight: Tensor, *, layer: ConvLayer, data_format: Layout
) -> Tensor:
    conv2d, attrs = layer.unfused(data_format)
    return _pull_back(lambda filters: conv2d(x, filters, **attrs), grad, weight)[0]


def _before_epilogue(grad: Any, out: Any, epilogue: Epilogue) -> Any:
    """Each activation has the same slope at its output as at its input."""
    slope, cap = epilogue
    name, attrs = ("leaky_relu", {"alpha": slope}) if slope else ("relu", {})
    if cap != math.inf:
        name, attrs = "relu6", {"threshold": cap}
    rule: Any = REGISTRY[name].vjp_rule
    return grad if epilogue == IDENTITY else rule(grad, out, out, **attrs)[0]


@trained_conv2d.vjp
def _conv_vjp(
    grad: Any,
    x: Any,
    residual: Any,
    weight: Any,
    bias: Any,
    out: Any,
    *,
    layer: ConvLayer,
    data_format: Layout,
    epilogue: Epilogue,
) -> tuple[Any, ...]:
    grad = _before_epilogue(grad, out, epilogue)
    attrs: dict[str, Any] = {"layer": layer, "data_format": data_format}
    d_bias = bias and bind(sum_to, grad, bias, trailing=0 if data_format in CHANNELS_LAST else 2)
    d_weight = bind(conv2d_filter_grad, grad, x, weight, **attrs)
    # The input's comes last, so that it is still in the cache for the layer before.
    d_x = bind(conv2d_input_grad, grad, x, weight, None, **attrs)
    return d_x, residual and bind(sum_to, grad, residual), None, d_weight, d_bias


class BatchNormLayer(NamedTuple):
    momentum: float
    epsilon: float
    data_layout: Layout
    epilogue: Epilogue
    # The number of levels in the LoD of a batch that is joined from several places.
    depth: int = 0

    def shard_sizes(self, x: Ragged, places: Ragged | None) -> list[int]:
        return [len(x.rows)] if places is None else shard_sizes(x, places, self.depth)


def _batch_norm_shape(x: VarSpec, residual: VarSpec | None, *others: Any) -> tuple[Any, ...]:
    _, scale, _, means, variances, _ = others
    y = with_residual(x, residual)
    return y, means, variances, scale.with_shape(len(means), 2, *scale.shape)


@operator(
    "X, Residual, LodSource, Scale, Bias, Mean, Variance, Places -> Y, MeanOut, VarianceOut, Saved",
    infer=_batch_norm_shape,
    lod_from={"Y": "LodSource"},
    no_grad=["LodSource", "Mean", "Variance", "Places"],
    tags={Tag.FRESH},
    internal=True,
)
def trained_batch_norm(
    x: Ragged,
    residual: Tensor | None,
    lod_source: Tensor,
    scale: Tensor,
    bias: Tensor,
    means: list[Tensor],
    variances: list[Tensor],
    places: Ragged | None,
    *,
    layer: BatchNormLayer,
) -> tuple[Tensor, list[Tensor], list[Tensor], Tensor]:
    """`Saved` has each shard's means, and the reciprocals of its standard deviations."""
    image, found, saved = channels_first(x.rows, layer.data_layout), [], []
    options = {"momentum": layer.momentum, "epsilon": layer.epsilon}
    for shard, *running in zip(image.split(layer.shard_sizes(x, places)), means, variances):
        found.append(batch_norm_train(shard, None, scale, bias, *running, **options))  # type: ignore[arg-type]
        mean = shard.detach().mean((0, 2, 3), keepdim=True)
        variance = (shard.detach() - mean).square().mean((0, 2, 3))
        saved.append(torch.stack([mean.flatten(), (variance + layer.epsilon).rsqrt()]))
    ys, means, variances = map(list, zip(*found))
    y = layer.epilogue.finish(torch.cat(ys), residual_for(image, residual, layer.data_layout))
    return in_layout(y, layer.data_layout), means, variances, torch.stack(saved)


@operator(
    "Grad, X, Y, Scale, Bias, Saved, Places -> XGrad, ScaleGrad, BiasGrad, SumGrad",
    infer=lambda grad, x, y, scale, bias: (x, scale, bias, grad),
    lod_from={"XGrad": "X"},
    tags={Tag.FRESH},
    internal=True,
)
def batch_norm_backward(
    grad: Tensor,
    x: Ragged,
    y: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    saved: Tensor,
    places: Ragged | None,
    *,
    layer: BatchNormLayer,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """With `Y`, `SumGrad` is the gradient before the epilogue. Without, `X` tells its slope."""
    if y is not None:
        (grad,) = _pull_back(lambda out: layer.epilogue.finish(out.clone(), None), grad, y)
    inner, unused = layer if y is None else layer._replace(epilogue=IDENTITY), list(saved[:, 0])

    def normalize(rows: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        given = Ragged(rows, x.lod), None, rows, scale, bias, unused, unused, places
        return trained_batch_norm(*given, layer=inner)[0]

    d_x, d_scale, d_bias = _pull_back(normalize, grad, x.rows, scale, bias)
    return d_x, d_scale, d_bias, grad


@trained_batch_norm.vjp
def _batch_norm_vjp(
    grad: Any,
    x: Any,
    residual: Any,
    scale: Any,
    bias: Any,
    places: Any,
    out: Any,
    *,
    layer: BatchNormLayer,
) -> tuple[Any, ...]:
    y = out[0] if residual and layer.epilogue != IDENTITY else None
    given = grad[0], x, y, scale, bias, out[3], places
    d_x, d_scale, d_bias, d_sum = bind(batch_norm_backward, *given, layer=layer)
    return d_x, residual and bind(sum_to, d_sum, residual), None, d_scale, d_bias


class PoolLayer(NamedTuple):
    """The attributes of `pool2d`."""

    pooling_type: PoolingType
    ksize: Sizes
    global_pooling: bool
    adaptive: bool
    strides: Sizes
    paddings: Sizes
    padding_algorithm: PaddingAlgorithm
    ceil_mode: bool
    exclusive: bool
    data_format: Layout


def _pool_shape(x: VarSpec, *, layer: PoolLayer) -> Any:
    return _POOL.output_specs([x], layer._asdict())[0]


@operator("X -> Out", infer=_pool_shape, lod_from="X", internal=True)
def trained_pool2d(x: Tensor, *, layer: PoolLayer) -> Tensor:
    return _POOL(x, **layer._asdict())


@operator("Grad, X -> Out", infer=lambda grad, x: x, lod_from="X", tags={Tag.FRESH}, internal=True)
def pool2d_backward(grad: Tensor, x: Tensor, *, layer: PoolLayer) -> Tensor:
    return _pull_back(lambda images: _POOL(images, **layer._asdict()), grad, x)[0]


@trained_pool2d.vjp
def _pool_vjp(grad: Any, x: Any, *, layer: PoolLayer) -> Any:
    return bind(pool2d_backward, grad, x, layer=layer)
