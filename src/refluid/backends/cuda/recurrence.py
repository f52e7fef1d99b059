"""Runs the directions of a GRU or an LSTM in one launch, between large matmuls."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cuda.launch import TritonKernel, block_size, cdiv, offsets_on
from refluid.core.dispatch import first_order
from refluid.core.transfers import level_array
from refluid.ir import Level

_GRU_FORWARD, _GRU_BACKWARD = TritonKernel("gru.forward"), TritonKernel("gru.backward")
_LSTM_FORWARD, _LSTM_BACKWARD = TritonKernel("lstm.forward"), TritonKernel("lstm.backward")
# A persistent program reads all the weights from the cache at each step. Beyond this size that
# would take longer than a launch, so each step is one, which shares the units among programs.
_LARGEST_PERSISTENT = 512


class Recurrence(NamedTuple):
    """What the launches of a layer share."""

    level: Level
    size: int
    reverse: Sequence[bool]  # for each direction
    constants: dict[str, Any]

    def launch(self, kernel: TritonKernel, ticks: range, *tensors: Tensor) -> None:
        level, size, device = self.level, self.size, tensors[0].device
        if size <= _LARGEST_PERSISTENT:
            group, units = 2 if size <= 128 else 4, block_size(size, 128, least=16)
            shares, chunk, warps = 1, min(units, 32), min(group * units // 32, 8)
            spans = [(min(ticks), max(ticks) + 1)]
        else:
            group, units, chunk, warps = 16, 32, 16, 8
            shares, spans = cdiv(size, units), [(tick, tick + 1) for tick in ticks]
        grid = cdiv(level.count, group), shares, len(self.reverse)
        reverse = sum(bit << index for index, bit in enumerate(self.reverse))
        batch = offsets_on(level, device), level_array(level, "longest_first", device)
        constants = self.constants | {"SIZE": size, "GROUP": group, "UNITS": units, "CHUNK": chunk}
        for span in spans:
            kernel(
                grid, *batch, level.count, reverse, *span, *tensors, num_warps=warps, **constants
            )


class Gru(torch.autograd.Function):
    """The directions stand side by side in `x` and `h0`, and one after another in the others."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, h0: Tensor, layer: Recurrence
    ) -> Tensor:
        x, weight, h0 = x.contiguous(), _aligned(weight), h0.contiguous()
        gates, hidden = torch.empty_like(x), x.new_empty(len(x), h0.shape[1])
        h_reset = torch.empty_like(hidden)
        size, directions = layer.size, len(layer.reverse)
        matrices = weight.view(directions, -1).split(2 * size * size, 1)
        transposed = torch.cat([each.view(directions, size, -1).mT for each in matrices], 1)
        tensors = x, transposed.contiguous(), bias.contiguous(), h0, gates, hidden, h_reset
        layer.launch(_GRU_FORWARD, range(2 * layer.level.longest), *tensors)
        ctx.layer, ctx.bias_shape = layer, bias.shape
        ctx.save_for_backward(weight, h0, gates, hidden, h_reset)
        return hidden

    @staticmethod
    @first_order
    def backward(ctx: Any, d_hidden: Tensor) -> tuple[Tensor | None, ...]:
        weight, h0, gates, hidden, h_reset = ctx.saved_tensors
        layer, size = ctx.layer, ctx.layer.size
        _, wants_weight, wants_bias, wants_h0, _ = ctx.needs_input_grad
        d_gates, d_h0 = torch.empty_like(gates), torch.empty_like(h0)
        d_kept, d_h_before, h_before = (torch.empty_like(hidden) for _ in range(3))
        ticks = range(1 if wants_h0 else 2, 2 * layer.level.longest + 2)[::-1]
        given = d_hidden.contiguous(), weight, h0, gates, hidden
        layer.launch(_GRU_BACKWARD, ticks, *given, d_gates, d_h0, d_kept, d_h_before, h_before)
        d_weight = None
        if wants_weight:
            d_weight, widths = torch.empty_like(weight), [2 * size, size] * len(layer.reverse)
            states = zip(h_before.t().split(size), h_reset.t().split(size))
            blocks = d_weight.view(-1, size).split(widths)
            for state, grad, block in zip(sum(states, ()), d_gates.split(widths, 1), blocks):
                torch.mm(state, grad, out=block.view(size, -1))
        d_bias = d_gates.sum(0).view(ctx.bias_shape) if wants_bias else None
        return d_gates, d_weight, d_bias, d_h0 if wants_h0 else None, None


class Lstm(torch.autograd.Function):
    """The same. No gradient comes back through the cells."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, h0: Tensor, c0: Tensor, layer: Recurrence
    ) -> tuple[Tensor, Tensor]:
        x, gates = x.contiguous(), x.new_empty(x.shape)
        hidden, cell = (x.new_empty(len(x), h0.shape[1]) for _ in range(2))
        weight = _aligned(weight)
        transposed = weight.view(-1, layer.size, 4 * layer.size).mT.contiguous()
        tensors = bias.contiguous(), h0.contiguous(), c0.contiguous(), gates, hidden, cell
        layer.launch(_LSTM_FORWARD, range(layer.level.longest), x, transposed, *tensors)
        ctx.layer = layer
        ctx.save_for_backward(weight, *tensors)
        ctx.mark_non_differentiable(cell)
        ctx.set_materialize_grads(False)
        return hidden, cell

    @staticmethod
    @first_order
    def backward(ctx: Any, d_hidden: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if d_hidden is None:
            return (None,) * 6
        weight, bias, h0, c0, gates, hidden, _cell = saved = ctx.saved_tensors
        layer, size, directions = ctx.layer, ctx.layer.size, len(ctx.layer.reverse)
        wants_weight, wants_bias = ctx.needs_input_grad[1:3]
        wants_initial, peepholes = any(ctx.needs_input_grad[3:]), layer.constants["PEEPHOLES"]
        d_gates, d_h0, d_c0, d_c_before, h_before = map(
            torch.empty_like, (gates, h0, c0, hidden, hidden)
        )
        d_peepholes = gates.new_empty(len(gates), directions, 3 * size) if peepholes else d_gates
        ticks = range(0 if wants_initial else 1, layer.level.longest + 1)[::-1]
        written = d_gates, d_peepholes, d_h0, d_c0, d_c_before, h_before
        layer.launch(_LSTM_BACKWARD, ticks, d_hidden.contiguous(), *saved, *written)
        d_weight = d_bias = None
        if wants_weight:
            d_weight = torch.empty_like(weight)
            parts = h_before.t().split(size), d_gates.split(4 * size, 1), d_weight.split(size)
            for state, grad, block in zip(*parts):
                torch.mm(state, grad, out=block)
        if wants_bias:
            d_bias = d_gates.sum(0)
            if peepholes:
                d_bias = torch.cat([d_bias.view(directions, -1), d_peepholes.sum(0)], 1)
            d_bias = d_bias.view(bias.shape)
        return d_gates, d_weight, d_bias, *((d_h0, d_c0) if wants_initial else (None, None)), None


def _aligned(weight: Tensor) -> Tensor:
    """Contiguous, and at a multiple of 16 bytes."""
    weight = weight.contiguous()
    return weight.clone() if weight.data_ptr() % 16 else weight
