"""Batch normalization in training, with a residual and an activation."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.convolution import channels_last
from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    NativeRoutine,
    address,
    even_spans,
    launch,
    padded,
    threads_for,
)
from refluid.core.dispatch import KernelFunction, higher_order_by
from refluid.core.values import Ragged
from refluid.ops.state.places import shard_sizes
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import batch_norm_by_place, batch_norm_train
from refluid.ops.vision.layouts import Layout, channels_first, in_layout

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
    y, means, variances = _by_shard(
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
    suits = _suits_native(image, residual, scale, bias, *means, *variances)
    if not suits or min(sizes) * image.shape[2] * image.shape[3] < 2:
        return NotImplemented
    options = momentum, epsilon, epilogue
    y, means, variances = _by_shard(image, residual, scale, bias, means, variances, sizes, *options)
    return in_layout(y, data_layout), means, variances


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
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Each run of `sizes` images has its own statistics."""
    _, channels, height, width = x.shape
    split = _split(tuple(sizes), height * width, channels, threads_for(8 * x.numel()))
    residual = None if residual is None else channels_last(residual)
    new_means, new_variances = ([x.new_empty(channels) for _ in sizes] for _ in range(2))
    running = [
        (mean.contiguous(), variance.contiguous(), *new)
        for mean, variance, *new in zip(means, variances, new_means, new_variances)
    ]
    affine = scale.contiguous(), bias.contiguous()
    return (
        _BatchNorm.apply(x, *affine, residual, split, running, *options),
        new_means,
        new_variances,
    )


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
        momentum: float,
        epsilon: float,
        epilogue: Epilogue,
    ) -> Tensor:
        """`running` has each shard's mean and variance, and room for the new ones."""
        channels, y = x.shape[1], torch.empty_like(x)
        room, saved = (x.new_empty(len(each), 2, channels) for each in (split.parts, split.shards))
        images, sums, statistics = (x.data_ptr(), y.data_ptr()), room.data_ptr(), saved.data_ptr()
        launch([MOMENTS.call(*span, sums + own, images[0]) for span, own, _ in split.parts])
        merges = [
            MERGE.call(
                shard.parts,
                shard.pixels,
                channels,
                sums + shard.sums,
                statistics + shard.statistics,
                *map(Tensor.data_ptr, vectors),
                momentum,
                epsilon,
            )
            for shard, vectors in zip(split.shards, running)
        ]
        launch([b"".join(merges)])
        rest = scale.data_ptr(), bias.data_ptr(), address(residual), *epilogue
        chains = [
            NORMALIZE.call(*span, *images, statistics + shard.statistics, *rest)
            for span, _, shard in split.parts
        ]
        launch(chains)
        ctx.epilogue, ctx.epsilon, ctx.parts = epilogue, epsilon, split.parts
        # Without a residual, the epilogue's slope is found again from `x`.
        kept = None if epilogue == IDENTITY or residual is None else y
        ctx.save_for_backward(x, scale, bias, residual, kept, saved)
        ctx.set_materialize_grads(False)
        return y

    @staticmethod
    @higher_order_by(_normalize_again)
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 9
        x, scale, bias, residual, y, saved = ctx.saved_tensors
        grad, x_grad = grad.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        # The gradient before the epilogue is also the residual's.
        inner = grad if y is None else torch.empty_like(x)
        channels, parts, epilogue = x.shape[1], ctx.parts, ctx.epilogue
        room = x.new_empty(len(parts), 2, channels)
        sums, statistics = room.data_ptr(), saved.data_ptr()
        images = x.data_ptr(), address(y), grad.data_ptr(), inner.data_ptr()
        affine = scale.data_ptr(), bias.data_ptr()
        chains = [
            GRADIENT_SUMS.call(
                *span, sums + own, *images, statistics + shard.statistics, *affine, *epilogue
            )
            for span, own, shard in parts
        ]
        launch(chains, 2 * padded(channels))
        chains = [
            INPUT_GRADIENT.call(
                *span,
                *(images[0], images[3], x_grad.data_ptr()),
                statistics + shard.statistics,
                *affine,
                *(shard.parts, sums + shard.sums, shard.pixels),
                *(epilogue if y is None else IDENTITY),
            )
            for span, _, shard in parts
        ]
        bias_grad, scale_grad = x.new_empty(channels), x.new_empty(channels)
        totals = bias_grad.data_ptr(), scale_grad.data_ptr()
        chains[0] += ADD_PARTS.call(len(parts), channels, sums, *totals)
        launch(chains, 3 * channels)
        return x_grad, scale_grad, bias_grad, None if residual is None else inner, *[None] * 5
