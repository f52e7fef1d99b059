"""The LSTM with a projection."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.common.packing import memoized
from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    contiguous,
    launch,
    threads_for,
)
from refluid.backends.cpu.matmul import ACTIVATION_CODES, multiply, panels_of
from refluid.backends.cpu.recurrence import has_routines, scratch_size, sequence_ranges
from refluid.core.dispatch import KernelFunction, first_order, needs_grad
from refluid.core.values import Ragged
from refluid.ir import Level
from refluid.ops.rnn.cells import check_lstmp, lstmp

_FORWARD, _BACKWARD = NativeRoutine("lstmp.forward"), NativeRoutine("lstmp.backward")


class _Call(NamedTuple):
    level: Level
    order: Any  # keeps alive what `ranges` point at
    ranges: list[tuple[int, ...]]
    # What the routines take after a range, up to the tensors.
    options: tuple[Any, ...]


@lstmp.kernel("cpu", torch.float32)
def _lstmp(x: Ragged, *given: Any, use_peepholes: bool, is_reverse: bool, **attrs: Any) -> Any:
    size, narrow = check_lstmp(x, *given, peepholes=use_peepholes)
    names = [attrs[name] for name in ("cell_activation", "candidate_activation")]
    names.append("identity" if attrs["proj_activation"] == "identity" else names[0])
    if not (x.rows.numel() and narrow and has_routines([attrs["gate_activation"], *names])):
        return NotImplemented
    level, codes = x.sequences, map(ACTIVATION_CODES.__getitem__, names)
    limits = attrs["cell_clip"], attrs["proj_clip"]
    order, threads = level.longest_first, threads_for(20 * level.total * size * narrow)
    options = size, narrow, is_reverse, use_peepholes, *codes, *limits
    call = _Call(level, order, sequence_ranges(level, order, threads), options)
    tensors = list(map(contiguous, (x.rows, *given)))
    if needs_grad(*tensors):
        return _Lstmp.apply(call, *tensors)
    return _forward(call, None, *tensors)


def _forward(call: _Call, gates: Tensor | None, x: Any, *given: Any) -> tuple[Tensor, Tensor]:
    size, narrow = call.options[:2]
    out, cell = x.new_empty(len(x), narrow), x.new_empty(len(x), size)
    tensors = (
        *(memoized(weight, panels_of) for weight in given[:2]),
        *given[2:],
        out,
        cell,
        gates,
        x,
    )
    rest = *call.options, *map(address, tensors)
    launch([_FORWARD.call(*each, *rest) for each in call.ranges], scratch_size(max(size, narrow)))
    return out, cell


class _Lstmp(KernelFunction):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, *given: Tensor | None) -> tuple[Tensor, Tensor]:
        gates, ctx.call = torch.empty_like(x), call
        out, cell = _forward(call, gates, x, *given)
        ctx.mark_non_differentiable(cell)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*given, out, cell, gates)
        return out, cell

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        weight, projection, *saved = ctx.saved_tensors
        (bias, h0, c0, out, cell, gates), call = saved, ctx.call
        size, narrow = call.options[:2]
        grad = torch.zeros_like(out) if grad is None else grad.contiguous()
        d_gates, d_projected, factors, hiddens = map(torch.empty_like, (gates, out, out, cell))
        d_h0, d_c0 = (None if each is None else torch.empty_like(each) for each in (h0, c0))
        d_biases = out.new_empty(len(call.ranges), 7 * size)
        tensors = panels_of(weight.t()), panels_of(projection.t()), *saved, grad
        found = d_gates, d_projected, d_h0, d_c0, factors, hiddens
        rest = *call.options, *map(address, tensors), *map(address, found)
        pairs = zip(call.ranges, d_biases)
        chains = [_BACKWARD.call(*each, *rest, address(d_bias)) for each, d_bias in pairs]
        launch(chains, scratch_size(max(size, narrow)))
        for_weight, for_projection = ctx.needs_input_grad[2:4]
        return (
            None,
            d_gates,
            multiply(factors.t(), d_gates) if for_weight else None,
            multiply(hiddens.t(), d_projected) if for_projection else None,
            d_biases.sum(0)[: bias.numel()].view(bias.shape),
            d_h0,
            d_c0,
        )
