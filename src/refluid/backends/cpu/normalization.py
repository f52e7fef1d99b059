"""Batch normalization in training, with a residual and an activation."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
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

MOMENTS, MERGE, NORMALIZE, GRADIENT_SUMS, INPUT_GRADIENT = (
    NativeRoutine(f"normalization.{name}")
    for name in ("moments", "merge", "normalize", "gradient_sums", "input_gradient")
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
        x, residual, scale, bias, [mean], [variance], [len(x)], *options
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
    """Images that are normalized together."""

    pixels: int
    # The first and last pixel of each thread, and the number of channels.
    spans: list[tuple[int, int, int]]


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
    threads, shards, start = threads_for(8 * x.numel()), [], 0
    for pixels in (size * height * width for size in sizes):
        parts = min(threads // math.gcd(threads, len(sizes)), pixels)
        spans = [(start + a, start + b, channels) for a, b in even_spans(pixels, parts)]
        shards.append(_Shard(pixels, spans))
        start += pixels
    residual = None if residual is None else channels_last(residual)
    moved = [
        [each.clone(memory_format=torch.contiguous_format) for each in group]
        for group in (means, variances)
    ]
    y = _BatchNorm.apply(
        x, scale.contiguous(), bias.contiguous(), residual, shards, moved, *options
    )
    return y, moved[0], moved[1]


def _pair_addresses(pairs: Tensor) -> Iterator[int]:
    """Where each of a stack of pairs of vectors lies."""
    return itertools.count(pairs.data_ptr(), 2 * pairs.shape[-1] * FLOAT_BYTES)


def _thread_sums(x: Tensor, shards: Sequence[_Shard]) -> Tensor:
    """Room for two vectors from each thread of each shard."""
    return x.new_zeros(len(shards), max(len(shard.spans) for shard in shards), 2, x.shape[1])


def _calls(shards: Sequence[_Shard], sums: Tensor, saved: Tensor) -> Iterator[tuple[Any, int, int]]:
    """Each span, with the addresses of its own sums and of its shard's statistics."""
    step = sums.stride(0)
    for index, (shard, statistics) in enumerate(zip(shards, _pair_addresses(saved))):
        for part, span in enumerate(shard.spans):
            yield span, address(sums, index * step + 2 * part * span[2]), statistics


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
        shards: Sequence[_Shard],
        moved: Sequence[Sequence[Tensor]],
        momentum: float,
        epsilon: float,
        epilogue: Epilogue,
    ) -> Tensor:
        """It overwrites the running means and variances in `moved`."""
        channels, y = x.shape[1], torch.empty_like(x)
        sums, saved = _thread_sums(x, shards), x.new_empty(len(shards), 2, channels)
        calls, step = list(_calls(shards, sums, saved)), sums.stride(0)
        launch([MOMENTS.call(*span, own, x.data_ptr()) for span, own, _ in calls])
        merges = (
            MERGE.call(
                len(spans),
                pixels,
                channels,
                address(sums, index * step),
                address(saved, 2 * index * channels),
                *map(address, running),
                momentum,
                epsilon,
            )
            for index, ((pixels, spans), *running) in enumerate(zip(shards, *moved))
        )
        launch([b"".join(merges)])
        images, rest = (address(x), address(y)), (*map(address, (scale, bias, residual)), *epilogue)
        launch([NORMALIZE.call(*span, *images, own, *rest) for span, _, own in calls])
        ctx.epilogue, ctx.epsilon, ctx.shards = epilogue, epsilon, shards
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
        sums, images = _thread_sums(x, ctx.shards), [*map(address, (x, y, grad, inner))]
        affine, calls = (address(scale), address(bias)), _calls(ctx.shards, sums, saved)
        chains = [
            GRADIENT_SUMS.call(*span, own, *images, statistics, *affine, *ctx.epilogue)
            for span, own, statistics in calls
        ]
        launch(chains, 2 * padded(x.shape[1]))
        epilogue = ctx.epilogue if y is None else IDENTITY
        sums, images = sums.sum(1), [*map(address, (x, inner, x_grad))]
        shards = zip(ctx.shards, _pair_addresses(saved), _pair_addresses(sums))
        chains = [
            INPUT_GRADIENT.call(*span, *images, statistics, *affine, own, pixels, *epilogue)
            for (pixels, spans), statistics, own in shards
            for span in spans
        ]
        launch(chains, 3 * x.shape[1])
        bias_grad, scale_grad = sums.sum(0) if len(sums) > 1 else sums[0]
        return x_grad, scale_grad, bias_grad, None if residual is None else inner, *[None] * 5
