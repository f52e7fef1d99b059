"""Batch normalization in training, with a residual and an activation."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.convolution import channels_last
from refluid.backends.cpu.images import (
    Image,
    Strided,
    also_kernel,
    dense,
    dense_like,
    new_result,
)
from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    NativeRoutine,
    address,
    even_spans,
    padded,
    threads_for,
)
from refluid.core.dispatch import KernelFunction, higher_order_by
from refluid.core.values import Ragged
from refluid.errors import require
from refluid.ops.state.places import shard_sizes
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import batch_norm_by_place, batch_norm_train, residual_for
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout, channels_first, in_layout
from refluid.ops.vision.trained import BatchNormLayer, batch_norm_backward, trained_batch_norm

MOMENTS, MERGE, NORMALIZE, GRADIENT_SUMS, ADD_PARTS, INPUT_GRADIENT = (
    NativeRoutine(f"normalization.{name}")
    for name in ("moments", "merge", "normalize", "gradient_sums", "add_parts", "input_gradient")
)
# Fewer values than these are done before a native call has started. Fewer channels waste lanes.
_SMALLEST, _FEWEST_CHANNELS = 16_384, 8


def _suits_native(x: Tensor, residual: Tensor | None, *vectors: Tensor, **_: Any) -> bool:
    return (
        x.dim() == 4
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.numel() > max(_SMALLEST, x.shape[1])
        and x.shape[1] >= _FEWEST_CHANNELS
        and all(vector.shape == x.shape[1:2] for vector in vectors)
        and (residual is None or residual.shape == x.shape)
    )


def _suits_shards(x: Tensor, residual: Tensor | None, sizes: list[int], *vectors: Tensor) -> bool:
    return _suits_native(x, residual, *vectors) and min(sizes) * x.shape[2] * x.shape[3] > 1


@batch_norm_train.kernel("cpu", torch.float32, when=_suits_native)
def _batch_norm_train(
    x: Tensor,
    residual: Tensor | None,
    *vectors: Tensor,
    momentum: float,
    epsilon: float,
    epilogue: Epilogue,
) -> tuple[Tensor, Tensor, Tensor]:
    scale, bias, mean, variance = vectors
    options = momentum, epsilon, epilogue
    y, means, variances, _ = _by_shard(
        x, residual, scale, bias, [mean], [variance], x.shape[:1], *options
    )
    return y, means[0], variances[0]


@batch_norm_by_place.kernel("cpu", torch.float32)
def _batch_norm_by_place(
    x: Ragged,
    residual: Tensor | None,
    lod_source: Tensor,
    scale: Tensor,
    bias: Tensor,
    means: list[Tensor],
    variances: list[Tensor],
    places: Ragged,
    *,
    depth: int,
    momentum: float,
    epsilon: float,
    data_layout: Layout,
    epilogue: Epilogue,
) -> Any:
    if x.rows.dim() != 4 or (residual is not None and residual.dim() != 4):
        return NotImplemented
    image, sizes = channels_first(x.rows, data_layout), shard_sizes(x, places, depth)
    residual = None if residual is None else channels_first(residual, data_layout)
    if not _suits_shards(image, residual, sizes, scale, bias, *means, *variances):
        return NotImplemented
    options = momentum, epsilon, epilogue
    y, *rest = _by_shard(image, residual, scale, bias, means, variances, sizes, *options)
    return in_layout(y, data_layout), *rest[:2]


class _Shard(NamedTuple):
    """Images that are normalized together. Their statistics and sums lie so many bytes on."""

    pixels: int
    parts: int
    statistics: int
    sums: int


class _Split(NamedTuple):
    """How the threads share the work."""

    shards: list[_Shard]
    # The first and last pixel and the channels of each thread, where its sums lie, and its shard.
    parts: list[tuple[tuple[int, int, int], int, _Shard]]


@lru_cache(maxsize=1024)
def _split(sizes: tuple[int, ...], area: int, channels: int, threads: int) -> _Split:
    split, start, pair = _Split([], []), 0, 2 * channels * FLOAT_BYTES
    for pixels in (size * area for size in sizes):
        parts = min(threads // math.gcd(threads, len(sizes)), pixels)
        shard = _Shard(pixels, parts, len(split.shards) * pair, len(split.parts) * pair)
        split.shards.append(shard)
        for first, last in even_spans(pixels, parts):
            span = start + first, start + last, channels
            split.parts.append((span, len(split.parts) * pair, shard))
        start += pixels
    return split


def _by_shard(
    x: Tensor,
    residual: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    means: Sequence[Tensor],
    variances: Sequence[Tensor],
    sizes: Sequence[int],
    *options: Any,
) -> tuple[Tensor, list[Tensor], list[Tensor], Tensor]:
    """Each run of `sizes` images has its own statistics, which come last."""
    _, channels, height, width = x.shape
    split = _split(tuple(sizes), height * width, channels, threads_for(8 * x.numel()))
    residual = None if residual is None else channels_last(residual)
    new_means, new_variances = ([x.new_empty(channels) for _ in sizes] for _ in range(2))
    running = [
        (mean.contiguous(), variance.contiguous(), *new)
        for mean, variance, *new in zip(means, variances, new_means, new_variances)
    ]
    affine, saved = (scale.contiguous(), bias.contiguous()), x.new_empty(len(sizes), 2, channels)
    y = _BatchNorm.apply(x, *affine, residual, split, running, saved, *options)
    return y, new_means, new_variances, saved


def _forward(
    recorder: Any,
    split: _Split,
    images: Iterable[int],
    scale: Any,
    bias: Any,
    running: Sequence[Sequence[Any]],
    saved: Any,
    momentum: float,
    epsilon: float,
    epilogue: Epilogue,
) -> None:
    """`running` has each shard's mean and variance, and room for the new ones."""
    (x, residual, y), channels = images, len(scale)
    room = recorder.empty(len(split.parts), 2, channels)
    sums, statistics = room.data_ptr(), saved.data_ptr()
    recorder.launch([MOMENTS.call(*span, sums + own, x) for span, own, _ in split.parts])
    merges = [
        MERGE.call(
            shard.parts,
            shard.pixels,
            channels,
            sums + shard.sums,
            statistics + shard.statistics,
            *map(address, vectors),
            momentum,
            epsilon,
        )
        for shard, vectors in zip(split.shards, running)
    ]
    recorder.launch([b"".join(merges)])
    rest = scale.data_ptr(), bias.data_ptr(), residual, *epilogue
    chains = [
        NORMALIZE.call(*span, x, y, statistics + shard.statistics, *rest)
        for span, _, shard in split.parts
    ]
    recorder.launch(chains)


def _backward(
    recorder: Any,
    split: _Split,
    images: Iterable[int],
    scale: Any,
    bias: Any,
    saved: Any,
    epilogue: Epilogue,
) -> tuple[Any, Any]:
    """The gradients of the scale and the bias. With no `y`, `inner` is `grad`."""
    (x, y, grad, inner, x_grad), channels, parts = images, len(scale), split.parts
    room = recorder.empty(len(parts), 2, channels)
    sums, statistics, affine = room.data_ptr(), saved.data_ptr(), (address(scale), address(bias))
    chains = [
        GRADIENT_SUMS.call(
            *span, sums + own, x, y, grad, inner, statistics + shard.statistics, *affine, *epilogue
        )
        for span, own, shard in parts
    ]
    recorder.launch(chains, 2 * padded(channels))
    chains = [
        INPUT_GRADIENT.call(
            *(*span, x, inner, x_grad, statistics + shard.statistics, *affine),
            *(shard.parts, sums + shard.sums, shard.pixels),
            *(IDENTITY if y else epilogue),
        )
        for span, _, shard in parts
    ]
    bias_grad, scale_grad = recorder.empty(channels), recorder.empty(channels)
    chains[0] += ADD_PARTS.call(len(parts), channels, sums, address(bias_grad), address(scale_grad))
    recorder.launch(chains, 3 * channels)
    return scale_grad, bias_grad


def _normalize_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    def normalize(x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
        unused = torch.zeros_like(bias), torch.ones_like(bias)
        attrs: dict[str, Any] = {"momentum": 0.0, "epsilon": ctx.epsilon, "epilogue": ctx.epilogue}
        return batch_norm_train(x, residual, scale, bias, *unused, **attrs)[0]

    return normalize, ctx.saved_tensors[:4]


class _BatchNorm(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        split: _Split,
        running: Sequence[Sequence[Tensor]],
        saved: Tensor,
        momentum: float,
        epsilon: float,
        epilogue: Epilogue,
    ) -> Tensor:
        y, vectors = torch.empty_like(x), (scale, bias, running, saved)
        images, options = map(address, (x, residual, y)), (momentum, epsilon, epilogue)
        _forward(Immediate(), split, images, *vectors, *options)
        ctx.epilogue, ctx.epsilon, ctx.split = epilogue, epsilon, split
        # Without a residual, the epilogue's slope is found again from `x`.
        kept = None if epilogue == IDENTITY or residual is None else y
        ctx.save_for_backward(x, scale, bias, residual, kept, saved)
        ctx.set_materialize_grads(False)
        return y

    @staticmethod
    @higher_order_by(_normalize_again)
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 10
        x, scale, bias, residual, y, saved = ctx.saved_tensors
        grad, x_grad = grad.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        # The gradient before the epilogue is also the residual's.
        inner = grad if y is None else torch.empty_like(x)
        images = map(address, (x, y, grad, inner, x_grad))
        affine = _backward(Immediate(), ctx.split, images, scale, bias, saved, ctx.epilogue)
        return x_grad, *affine, None if residual is None else inner, *[None] * 6


def _split_of(x: Ragged, places: Ragged | None, image: Image, layer: BatchNormLayer) -> _Split:
    sizes, area = tuple(layer.shard_sizes(x, places)), image.height * image.width
    require(min(sizes) * area > 1, "one value for each channel has no statistics")
    return _split(sizes, area, image.channels, threads_for(8 * image.size))


def _vectors(image: Image, *given: Any) -> list[Any]:
    require(all(x.shape == (image.channels,) for x in given), "each channel needs one number")
    return [each.contiguous() for each in given]


@trained_batch_norm.command(strided=True, exempt=["Places"])
def _record(
    recorder: Any,
    x: Ragged,
    residual: Any,
    lod_source: Any,
    scale: Any,
    bias: Any,
    means: list[Any],
    variances: list[Any],
    places: Ragged | None,
    *,
    layer: BatchNormLayer,
) -> Any:
    last = layer.data_layout in CHANNELS_LAST
    image = dense(recorder, Strided.of(x.rows, last))
    split, added = _split_of(x, places, image, layer), dense_like(recorder, residual, image, last)
    new_means, new_variances = ([recorder.empty(image.channels) for _ in means] for _ in range(2))
    shards = zip(split.shards, means, variances, new_means, new_variances, strict=True)
    running = [_vectors(image, *own) for _, *own in shards]
    scale, bias = _vectors(image, scale, bias)
    y, out = new_result(recorder, image, last)
    images, options = (image.address, added.address, out.address), (*layer[:2], layer.epilogue)
    saved = recorder.empty(len(means), 2, image.channels)
    _forward(recorder, split, images, scale, bias, running, saved, *options)
    return y, new_means, new_variances, saved


@also_kernel(batch_norm_backward)
def _record_backward(
    recorder: Any,
    grad: Any,
    x: Ragged,
    y: Any,
    scale: Any,
    bias: Any,
    saved: Any,
    places: Ragged | None,
    *,
    layer: BatchNormLayer,
) -> Any:
    last = layer.data_layout in CHANNELS_LAST
    image = dense(recorder, Strided.of(x.rows, last))
    split, (x_grad, out) = _split_of(x, places, image, layer), new_result(recorder, image, last)
    passed, kept = (dense_like(recorder, each, image, last) for each in (grad, y))
    sum_grad, inner = (grad, passed) if y is None else new_result(recorder, image, last)
    images = (each.address for each in (image, kept, passed, inner, out))
    scale, bias = _vectors(image, scale, bias)
    vectors = scale, bias, saved.contiguous()
    return x_grad, *_backward(recorder, split, images, *vectors, layer.epilogue), sum_grad


@trained_batch_norm.kernel("cpu", torch.float32, exempt=["Places"])
def _trained_batch_norm(
    x: Ragged, residual: Tensor | None, *others: Any, layer: BatchNormLayer
) -> Any:
    _, scale, bias, means, variances, places = others
    image = channels_last(channels_first(x.rows, layer.data_layout))
    residual = residual_for(image, residual, layer.data_layout)
    sizes, options = layer.shard_sizes(x, places), (*layer[:2], layer.epilogue)
    if not _suits_shards(image, residual, sizes, scale, bias, *means, *variances):
        return NotImplemented
    y, *rest = _by_shard(image, residual, scale, bias, means, variances, sizes, *options)
    return in_layout(y, layer.data_layout), *rest
