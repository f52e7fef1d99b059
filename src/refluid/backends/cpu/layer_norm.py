"""Layer norm, alone or of a sum, with its gradients."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    MOST_KEPT,
    NativeRoutine,
    address,
    contiguous,
    even_spans,
    launch,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.dispatch import higher_order_by, needs_grad
from refluid.ops.nn.norms import layer_norm
from refluid.ops.nn.residual_norm import add_layer_norm, layer_norm_backward

_FORWARD, _BACKWARD = NativeRoutine("layer_norm.forward"), NativeRoutine("layer_norm.backward")
_ADD_SHARES = NativeRoutine("layer_norm.add_shares")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16
_SUMMED_ROWS = 1024  # at most, or the sums of a parameter's gradient would lose their last digits


def _fits(x: Any, residual: Any, scale: Any, bias: Any, *, begin_norm_axis: int, **_: Any) -> bool:
    width = math.prod(x.shape[begin_norm_axis:])
    if not 0 < begin_norm_axis < len(x.shape) or 0 in x.shape or width > MOST_KEPT:
        return False
    shapes = (residual, tuple(x.shape)), (scale, (width,)), (bias, (width,))
    return all(each is None or tuple(each.shape) == shape for each, shape in shapes)


@layer_norm.kernel("cpu", torch.float32, when=lambda x, *_, **__: x.numel() >= _FEWEST_VALUES)
def _layer_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, **attrs: Any) -> Tensor:
    return _add_layer_norm(x, None, scale, bias, **attrs)


@add_layer_norm.kernel("cpu", torch.float32, when=lambda x, *_, **__: x.numel() >= _FEWEST_VALUES)
def _add_layer_norm(*tensors: Any, **attrs: Any) -> Tensor:
    if not _fits(*tensors, **attrs):
        return NotImplemented
    return _LayerNorm.apply(*tensors, attrs) if needs_grad(*tensors) else _forward(tensors, attrs)


def _forward(tensors: Any, attrs: dict[str, Any]) -> Tensor:
    x, *_ = tensors = list(map(contiguous, tensors))
    out = x.new_empty(x.shape)
    launch(*_forward_chains(*tensors, out, **attrs))
    return out


def _forward_chains(
    x: Any, *others: Any, epsilon: float, begin_norm_axis: int
) -> tuple[list[bytes], int]:
    rows, width = math.prod(x.shape[:begin_norm_axis]), math.prod(x.shape[begin_norm_axis:])
    rest = width, epsilon, *map(address, (x, *others))
    spans = even_spans(rows, min(rows, threads_for(rows * width * _WORK_PER_VALUE)))
    return [_FORWARD.call(*span, *rest) for span in spans], width


@layer_norm_backward.kernel(
    "cpu", torch.float32, when=lambda x, *_, **__: x.numel() >= _FEWEST_VALUES
)
def _backward(grad: Tensor, x: Tensor, residual: Any, scale: Any, **attrs: Any) -> Any:
    if grad.shape != x.shape or not _fits(x, residual, scale, None, **attrs):
        return NotImplemented
    inputs = list(map(contiguous, (x, residual, scale, grad)))
    return _gradients(x.new_empty, launch, *inputs, **attrs)


def _gradients(
    empty: Callable[..., Any],
    run: Callable[..., None],
    *inputs: Any,
    epsilon: float,
    begin_norm_axis: int,
) -> tuple[Any, ...]:
    """On tensors or on refs, by how `empty` allocates and `run` launches."""
    shape = inputs[0].shape
    rows, width = math.prod(shape[:begin_norm_axis]), math.prod(shape[begin_norm_axis:])
    threads = threads_for(rows * width * _WORK_PER_VALUE)
    parts = min(rows, -(-rows // (_SUMMED_ROWS * threads)) * threads)
    d_x, shares = empty(*shape), [empty(parts, width), empty(parts, width)]
    rest = width, epsilon, *map(address, (*inputs, d_x))
    chains = [
        _BACKWARD.call(*span, *rest, *(address(each, part * width) for each in shares))
        for part, span in enumerate(even_spans(rows, parts))
    ]
    run(chains, width)
    sums = [empty(width), empty(width)]
    pairs = zip(map(address, sums), map(address, shares))
    run([b"".join(_ADD_SHARES.call(*pair, parts, width) for pair in pairs)])
    return d_x, d_x, *sums


def _again(ctx: Any) -> tuple[Any, Any]:
    def plain(x: Tensor, residual: Tensor | None, *affine: Any) -> Tensor:
        return layer_norm(x if residual is None else x + residual, *affine, **ctx.attrs)

    return plain, ctx.saved_tensors


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, ctx.attrs = arguments
        ctx.save_for_backward(*tensors)
        return _forward(tensors, ctx.attrs)

    @staticmethod
    @higher_order_by(_again)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = *layer_norm_backward(grad, *ctx.saved_tensors[:3], **ctx.attrs), None
        return tuple(each if needed else None for each, needed in zip(grads, ctx.needs_input_grad))


@layer_norm.command()
def _layer_norm_command(recorder: Recorder, x: Ref, scale: Any, bias: Any, **attrs: Any) -> Any:
    return _add_layer_norm_command(recorder, x, None, scale, bias, **attrs)


@add_layer_norm.command()
def _add_layer_norm_command(recorder: Recorder, *refs: Any, **attrs: Any) -> Any:
    if not _fits(*refs, **attrs):
        return NotImplemented
    out = recorder.empty(*refs[0].shape)
    recorder.launch(*_forward_chains(*refs, out, **attrs))
    return out


@layer_norm_backward.command()
def _backward_command(
    recorder: Recorder, grad: Ref, x: Ref, residual: Any, scale: Any, **attrs: Any
) -> Any:
    if grad.shape != x.shape or not _fits(x, residual, scale, None, **attrs):
        return NotImplemented
    return _gradients(recorder.empty, recorder.launch, x, residual, scale, grad, **attrs)
