"""Batch normalization in training, with a residual and an activation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.convolution import channels_last
from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, launch, threads_for
from refluid.core.dispatch import higher_order_by
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import batch_norm_train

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
    residual = None if residual is None else channels_last(residual)
    scale, bias, mean, variance = (vector.contiguous() for vector in vectors)
    return _BatchNorm.apply(x, scale, bias, residual, mean, variance, momentum, epsilon, epilogue)


def _spans(x: Tensor) -> list[tuple[int, int, int]]:
    """The first and last pixel of each thread, and the number of channels."""
    channels = x.shape[1]
    pixels = x.numel() // channels
    parts = min(threads_for(8 * x.numel()), pixels)
    return [(*span, channels) for span in even_spans(pixels, parts)]


def _reduce(routine: NativeRoutine, x: Tensor, *arguments: float) -> Tensor:
    """Run a routine that leaves two vectors for each thread."""
    spans = _spans(x)
    partial = x.new_zeros(len(spans), 2, x.shape[1])
    starts = (address(partial, 2 * x.shape[1] * part) for part in range(len(spans)))
    launch([routine.call(*span, at, x.data_ptr(), *arguments) for span, at in zip(spans, starts)])
    return partial


def _normalize_again(ctx: Any) -> tuple[Callable[..., Tensor], Sequence[Tensor]]:
    def normalize(x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
        unused = torch.zeros_like(bias), torch.ones_like(bias)
        attrs: dict[str, Any] = {"momentum": 0.0, "epsilon": ctx.epsilon, "epilogue": ctx.epilogue}
        return batch_norm_train(x, residual, scale, bias, *unused, **attrs)[0]

    return normalize, ctx.saved_tensors[:4]


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        momentum: float,
        epsilon: float,
        epilogue: Epilogue,
    ) -> tuple[Tensor, Tensor, Tensor]:
        channels = x.shape[1]
        partial = _reduce(MOMENTS, x)
        saved, mean, variance = x.new_empty(2, channels), mean.clone(), variance.clone()
        sizes = len(partial), x.numel() // channels, channels
        addresses = map(address, (partial, saved, mean, variance))
        launch([MERGE.call(*sizes, *addresses, momentum, epsilon)])
        y = torch.empty_like(x)
        operands = [address(each) for each in (x, y, saved, scale, bias, residual)]
        launch([NORMALIZE.call(*span, *operands, *epilogue) for span in _spans(x)])
        ctx.epilogue, ctx.epsilon = epilogue, epsilon
        ctx.save_for_backward(x, scale, bias, residual, None if epilogue == IDENTITY else y, saved)
        ctx.mark_non_differentiable(mean, variance)
        ctx.set_materialize_grads(False)
        return y, mean, variance

    @staticmethod
    @higher_order_by(_normalize_again)
    def backward(ctx: Any, grad: Tensor | None, *_statistics: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 9
        x, scale, _, residual, y, saved = ctx.saved_tensors
        grad, x_grad = grad.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        # The gradient before the epilogue is also the residual's.
        inner = grad if y is None else x_grad if residual is None else torch.empty_like(x)
        operands = map(address, (y, grad, inner, saved))
        bias_grad, scale_grad = sums = _reduce(GRADIENT_SUMS, x, *operands, *ctx.epilogue).sum(0)
        rest = *map(address, (x, inner, x_grad, saved, scale, sums)), x.numel() // x.shape[1]
        launch([INPUT_GRADIENT.call(*span, *rest) for span in _spans(x)], 3 * x.shape[1])
        return x_grad, scale_grad, bias_grad, None if residual is None else inner, *[None] * 5
