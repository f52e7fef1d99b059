"""Scaled dot-product attention on heads as they lie, with its gradients."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    ALIGNMENT,
    NativeRoutine,
    address,
    contiguous,
    even_spans,
    launch,
    padded,
    threads_for,
)
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.dispatch import higher_order_by, needs_grad
from refluid.ops.nn.attention import attention, attention_backward, is_regular

_ATTEND = NativeRoutine("dot_attention.attend")
_TALLEST_BLOCK = 144


def _takes(q: Tensor, k: Tensor, v: Tensor, bias: Any, mask: Any, *, keep: float, **_: Any) -> bool:
    return keep > 0 and is_regular(q, k, v, bias, mask) and not needs_grad(bias)


@attention.kernel("cpu", torch.float32, when=_takes)
def _attention(*tensors: Any, **attrs: Any) -> Tensor:
    if needs_grad(*tensors):
        return _Attention.apply(*tensors, attrs)
    q, _, v, _, _ = tensors = _readable(*tensors)
    out = _empty_heads(q, v.shape[-1])
    launch(*_chains(tensors, out, attrs))
    return out


@attention_backward.kernel(
    "cpu", torch.float32, when=lambda _, *given, **attrs: _takes(*given, **attrs)
)
def _attention_backward(grad: Tensor, *tensors: Any, **attrs: Any) -> tuple[Tensor, ...]:
    tensors, grad = _readable(*tensors), _with_dense_rows(grad)
    grads = tuple(_empty_heads(each, each.shape[-1]) for each in tensors[:3])
    launch(*_chains(tensors, grad, attrs, grads))
    return grads


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, ctx.attrs = arguments
        ctx.save_for_backward(*tensors)
        return _attention(*tensors, **ctx.attrs)

    @staticmethod
    @higher_order_by(lambda ctx: (partial(attention, **ctx.attrs), ctx.saved_tensors))
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_attention_backward(grad, *ctx.saved_tensors, **ctx.attrs), None, None, None


def _readable(q: Tensor, k: Tensor, v: Tensor, bias: Any, mask: Any) -> tuple[Any, ...]:
    if bias is not None:
        bias = _with_dense_rows(bias.expand(*bias.shape[:-1], k.shape[-2]))
    return *map(_with_dense_rows, (q, k, v)), bias, contiguous(mask)


def _has_dense_rows(x: Any) -> bool:
    """The matmul takes a row stride of 0 to mean a packed matrix."""
    return x.stride()[-1] == 1 and 0 not in x.stride()[-2:]


def _with_dense_rows(x: Tensor) -> Tensor:
    return x if _has_dense_rows(x) else x.new_empty(x.shape).copy_(x)


def _heads_layout(shape: Sequence[int], width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A shape and strides with which merging the heads again moves nothing."""
    _, *heads, rows, _ = shape
    row = width * (heads[0] if heads else 1)
    return (*shape[:-1], width), (rows * row, *[width] * len(heads), row, 1)


def _empty_heads(like: Tensor, width: int) -> Tensor:
    return like.new_empty_strided(*_heads_layout(like.shape, width))


def _place(x: Any) -> tuple[int, ...]:
    """An address, and the strides between items, heads and rows."""
    return (x.data_ptr(), *_with_heads(x.stride(), 0)[:3])


def _with_heads(sizes: Sequence[int], filler: int) -> Sequence[int]:
    return sizes if len(sizes) == 4 else (sizes[0], filler, *sizes[1:])


def _bias_place(bias: Any, rank: int) -> tuple[int, ...]:
    if bias is None:
        return 0, 0, 0, 0
    strides = [0 if size == 1 else stride for size, stride in zip(bias.shape, bias.stride())]
    return (bias.data_ptr(), *_with_heads([0] * (rank - len(strides)) + strides, 0)[:3])


def _chains(
    tensors: Sequence[Any], out: Any, attrs: dict[str, Any], grads: Sequence[Any] = ()
) -> tuple[list[bytes], int]:
    """The chains and their extra scratch. With `grads`, `out` is the gradient to take back."""
    q, k, v, bias, mask = tensors
    (batch, heads, rows, depth), (keys, width) = _with_heads(q.shape, 1), v.shape[-2:]
    rank, blocks = len(q.shape), -(-rows // _TALLEST_BLOCK)
    block = -(-rows // blocks)
    rest = (
        *(block, heads, rows, keys, depth, width, attrs["scale"], attrs["keep"]),
        *(number for each in (q, k, v) for number in _place(each)),
        *(*_bias_place(bias, rank), address(mask), *_place(out)),
        *map(address, grads or [None] * 3),
    )
    # The blocks of one head add to the same gradients, so one thread takes them all.
    count, unit = (batch * heads, blocks) if grads else (batch * heads * blocks, 1)
    threads = min(count, threads_for(batch * heads * rows * keys * (depth + width)))
    spans = even_spans(count, threads)
    chains = [_ATTEND.call(first * unit, last * unit, *rest) for first, last in spans]
    return chains, 2 * block * (padded(keys) + ALIGNMENT)


@attention.command(strided=True)
def _attention_command(recorder: Recorder, *refs: Any, **attrs: Any) -> Any:
    if not (refs := _readable_refs(*refs, **attrs)):
        return NotImplemented
    out = _empty_ref(recorder, refs[0], refs[2].shape[-1])
    recorder.launch(*_chains(refs, out, attrs))
    return out


@attention_backward.command(strided=True)
def _backward_command(recorder: Recorder, grad: Ref, *refs: Any, **attrs: Any) -> Any:
    refs = _readable_refs(*refs, **attrs)
    if not refs or grad.shape != (*refs[0].shape[:-1], refs[2].shape[-1]):
        return NotImplemented
    grad = grad if _has_dense_rows(grad) else grad.clone()
    grads = tuple(_empty_ref(recorder, each, each.shape[-1]) for each in refs[:3])
    recorder.launch(*_chains(refs, grad, attrs, grads))
    return grads


def _readable_refs(q: Ref, k: Ref, v: Ref, bias: Any, mask: Any, **attrs: Any) -> tuple[Any, ...]:
    """Nothing if the routine does not take them."""
    if not (attrs["keep"] > 0 and is_regular(q, k, v, bias, mask)):
        return ()
    if bias is not None and bias.shape[-1] != k.shape[-2]:
        return ()
    dense = (x if x is None or _has_dense_rows(x) else x.clone() for x in (q, k, v, bias))
    return *dense, None if mask is None else mask.contiguous()


def _empty_ref(recorder: Recorder, like: Ref, width: int) -> Ref:
    shape, strides = _heads_layout(like.shape, width)
    return recorder.empty(*shape).as_strided(shape, strides)
