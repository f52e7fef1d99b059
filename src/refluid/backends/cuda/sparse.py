"""Row-sparse gradients. The rows of a repeated id are summed in a fixed order."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cuda.launch import TritonKernel, cdiv
from refluid.backends.cuda.self_check import Call, Sampler, self_checked
from refluid.backends.cuda.sequences import fits_grid, row_width, sample_width, tile_key, tile_of
from refluid.core.dispatch import needs_grad
from refluid.core.sparse import SparseRows
from refluid.core.transfers import to_device
from refluid.ops.optimizers.foreach import (
    Formula,
    Gradients,
    Tensors,
    UpdateRule,
    checked_state,
    update_all,
)
from refluid.ops.state.storage import to_dense

_SUM_RUNS, _STEP = TritonKernel("sparse.sum_runs"), TritonKernel("sparse.step")


def _all_sparse(params: Tensors, grads: Gradients, *_: Tensors, rule: UpdateRule) -> bool:
    return all(isinstance(grad, SparseRows) for grad in grads)


@update_all.kernel("cuda", torch.float32, when=_all_sparse, exempt=["LearningRate"])
def _update_all(
    params: Tensors, grads: list[SparseRows], rates: Tensors, state: Tensors, *, rule: UpdateRule
) -> None:
    checked_state(params, grads, rates, state)
    for grad in grads:
        grad.check()
    with torch.no_grad():
        for index, (param, grad, rate) in enumerate(zip(params, grads, rates)):
            own = list(state[index :: len(params)])
            if (
                not _fits(grad, param, *own)
                or _step(param, grad, rate, own, rule) is NotImplemented
            ):
                _reference(param, grad, rate, own, rule)


@to_dense.kernel("cuda", torch.float32, when=lambda x: isinstance(x, SparseRows))
def _to_dense(x: SparseRows) -> Any:
    if needs_grad(x.values) or not _fits(x):
        return NotImplemented
    x.check()
    dense, rate = x.values.new_zeros(x.height, *x.values.shape[1:]), x.values.new_full([1], -1)
    with torch.no_grad():
        done = _step(dense, x, rate, [], UpdateRule(Formula.SGD, False))
    return done if done is NotImplemented else dense


def _fits(grad: SparseRows, *written: Tensor) -> bool:
    device = grad.values.device
    together = all(each.device == device and each.is_contiguous() for each in written)
    return together and grad.ids.device == device and fits_grid(grad.values)


def _reference(
    param: Tensor, grad: SparseRows, rate: Tensor, state: list[Tensor], rule: UpdateRule
) -> None:
    update_all.reference([param], [grad], [rate], state, rule=rule)


def _key(param: Tensor, grad: SparseRows, rate: Tensor, state: Any, rule: UpdateRule) -> Hashable:
    return tile_key(param), rule.formula, rule.every_row


def _sample(
    sampler: Sampler,
    param: Tensor,
    grad: SparseRows,
    rate: Tensor,
    state: Tensors,
    rule: UpdateRule,
) -> Call:
    """One id fills more than a tile, and some rows have none."""
    width = sample_width(param)
    height = tile_of(width)["ROWS"] + 3
    ids = torch.cat([sampler.ids(6, height), torch.full([height], 1), sampler.ids(3, height)])
    moments = [sampler.tensor(height, width).abs() + 0.25 for _ in state[:2]]
    powers = [torch.tensor([power]) for power, _ in zip((0.5, 0.75), state[2:])]
    grad = SparseRows(ids, sampler.tensor(len(ids), width), height)
    rule = rule._replace(decay1=0.75, decay2=0.5, epsilon=0.125)
    return (sampler.tensor(height, width), grad, torch.tensor([0.5]), moments + powers, rule), {}


@self_checked("sparse updates", _reference, key=_key, sample=_sample)
def _step(
    param: Tensor, grad: SparseRows, rate: Tensor, state: list[Tensor], rule: UpdateRule
) -> None:
    ids, order = grad.ids.long().sort(stable=True)
    values, rate = grad.values.contiguous(), to_device(rate, param.device).float()
    count, height, width = len(ids), grad.height, row_width(values)
    constants = tile_of(width) | {"EVERY_ROW": bool(rule.every_row)}
    totals, tiles = torch.empty_like(values), cdiv(width, constants["COLUMNS"])
    slots = ids.new_full([height], -1) if rule.every_row else ids
    _SUM_RUNS((count, tiles), ids, order, values, totals, slots, count, height, width, **constants)
    # As in Fluid, the step is corrected by the advanced powers.
    for power, decay in zip(state[2:], (rule.decay1, rule.decay2)):
        power.data.mul_(decay)
    unread = [param] * (4 - len(state))
    numbers = rule.decay1, rule.decay2, 1 - rule.decay1, 1 - rule.decay2, rule.epsilon
    _STEP(
        (cdiv(height if rule.every_row else count, constants["ROWS"]), tiles),
        *(ids, totals, slots, rate, param, *state, *unread),
        *(count, height, width, *map(float, numbers)),
        FORMULA=rule.formula.name,
        **constants,
    )
