"""Layer norm, alone or of a sum, with its gradients."""

import math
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
from refluid.ops.nn.norms import add_layer_norm, layer_norm

_FORWARD, _BACKWARD = NativeRoutine("layer_norm.forward"), NativeRoutine("layer_norm.backward")
_FEWEST_VALUES = 16_000
_WORK_PER_VALUE = 16
_SUMMED_ROWS = 1024  # at most, or the sums of a parameter's gradient would lose their last digits


def _fits(x: Any, residual: Any, scale: Any, bias: Any, begin_norm_axis: int) -> bool:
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
    if not _fits(*tensors, attrs["begin_norm_axis"]):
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


def _backward_spans(rows: int, width: int) -> list[tuple[int, int]]:
    threads = threads_for(rows * width * _WORK_PER_VALUE)
    return even_spans(rows, min(rows, -(-rows // (_SUMMED_ROWS * threads)) * threads))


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
        inputs = list(map(contiguous, (*ctx.saved_tensors[:3], grad)))
        width = math.prod(grad.shape[ctx.attrs["begin_norm_axis"] :])
        spans = _backward_spans(grad.numel() // width, width)
        d_x, sums = grad.new_empty(grad.shape), grad.new_empty(len(spans), 2, width)
        rest = width, ctx.attrs["epsilon"], *map(address, (*inputs, d_x))
        places = [
            (address(sums, 2 * i * width), address(sums, (2 * i + 1) * width))
            for i in range(len(spans))
        ]
        launch([_BACKWARD.call(*span, *rest, *place) for span, place in zip(spans, places)], width)
        grads = d_x, d_x, *sums.sum(0), None
        return tuple(each if needed else None for each, needed in zip(grads, ctx.needs_input_grad))


@layer_norm.command()
def _layer_norm_command(recorder: Recorder, x: Ref, scale: Any, bias: Any, **attrs: Any) -> Any:
    return _add_layer_norm_command(recorder, x, None, scale, bias, **attrs)


@add_layer_norm.command()
def _add_layer_norm_command(recorder: Recorder, *refs: Any, **attrs: Any) -> Any:
    if not _fits(*refs, attrs["begin_norm_axis"]):
        return NotImplemented
    out = recorder.empty(*refs[0].shape)
    recorder.launch(*_forward_chains(*refs, out, **attrs))
    return out
