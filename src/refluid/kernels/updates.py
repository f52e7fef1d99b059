"""Optimizer steps, in place, on many parameters at once.

Every argument but the options is a list with an item for each parameter.
"""

import math
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, cycle, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.core.dispatch import supports_kernel
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet
from refluid.kernels.launch import Routine, address, even_spans, launch, threads_for

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | SparseRows]

_PREPARE, _ALL_DENSE = Routine("updates.prepare"), Routine("updates.all_dense")
_SPARSE = Routine("updates.sparse")
_SGD, _MOMENTUM, _NESTEROV, _ADAGRAD, _ADAM = range(5)
_WORK_PER_VALUE = 16  # in multiply-adds of a product


class _Rule(NamedTuple):
    formula: int
    every_row: bool  # whether a row with no gradient changes
    decay1: float = 0.0
    decay2: float = 0.0
    epsilon: float = 0.0


class _Target(NamedTuple):
    grad: Tensor | SparseRows
    rate: Tensor
    state: Tensors  # the parameter, then its moments
    powers: Tensors = ()


def sgd(params: Tensors, grads: Gradients, rates: Tensors) -> None:
    """Step against the gradient."""
    _update(_Rule(_SGD, False), grads, rates, [params])


def momentum(
    params: Tensors,
    grads: Gradients,
    rates: Tensors,
    velocities: Tensors,
    *,
    mu: float,
    use_nesterov: bool = False,
) -> None:
    """Step against a velocity that decays by `mu`, in every row."""
    _update(
        _Rule(_NESTEROV if use_nesterov else _MOMENTUM, True, mu),
        grads,
        rates,
        [params, velocities],
    )


def adagrad(
    params: Tensors, grads: Gradients, rates: Tensors, moments: Tensors, *, epsilon: float = 1e-6
) -> None:
    """Step against the gradient, over the root of the sum of its squares so far."""
    _update(_Rule(_ADAGRAD, False, epsilon=epsilon), grads, rates, [params, moments])


def adam(
    params: Tensors,
    grads: Gradients,
    rates: Tensors,
    moments1: Tensors,
    moments2: Tensors,
    beta1_pows: Tensors,
    beta2_pows: Tensors,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> None:
    """Take Adam's step and advance the powers. `lazy_mode` skips the rows with no gradient.

    As in Fluid, a step with a sparse gradient is corrected by the advanced powers.
    """
    rule = _Rule(_ADAM, not lazy_mode, beta1, beta2, epsilon)
    _update(rule, grads, rates, [params, moments1, moments2], [beta1_pows, beta2_pows])


def _update(
    rule: _Rule,
    grads: Gradients,
    rates: Tensors,
    states: Sequence[Tensors],
    powers: Sequence[Tensors] = (),
) -> None:
    """`states` has the parameters, then each kind of moment."""
    scalars, arrays = [*rates, *chain(*powers)], list(chain(*states))
    _check(grads, arrays, scalars)  # all of them, before anything changes
    values = [grad if isinstance(grad, Tensor) else grad.values for grad in grads]
    if (
        supports_kernel(*values, *arrays, *scalars)
        and all(map(Tensor.is_contiguous, arrays))
        and len(set(map(Tensor.data_ptr, states[0]))) == len(grads)
    ):
        _native(rule, grads, arrays, scalars)
    elif len(grads) == 1:
        _plain(rule, _Target(grads[0], rates[0], arrays, scalars[1:]))
    else:
        for index, (grad, rate) in enumerate(zip(grads, rates)):
            own = ([[each[index]] for each in group] for group in (states, powers))
            _update(rule, [grad], [rate], *own)


def _check(grads: Gradients, arrays: Tensors, scalars: Tensors) -> None:
    shapes = [grad.shape if isinstance(grad, Tensor) else _checked_shape(grad) for grad in grads]
    for tensor, shape in zip(arrays, cycle(shapes)):
        if tensor.shape != shape:
            raise EnforceNotMet(
                f"a parameter or its moment has shape {list(tensor.shape)}, "
                f"but its gradient has {list(shape)}"
            )
    if set(map(Tensor.numel, scalars)) - {1}:
        raise EnforceNotMet("a learning rate or a power of beta must be one number")


def _checked_shape(grad: SparseRows) -> torch.Size:
    grad.check()
    return torch.Size([grad.height, *grad.values.shape[1:]])


def _native(rule: _Rule, grads: Gradients, arrays: Tensors, scalars: Tensors) -> None:
    """Lists the tensors in the table that `refluid.kernels.native.updates` describes."""
    count, work, widest, alive = len(grads), 0, 0, []
    dense = [grad.contiguous() if isinstance(grad, Tensor) else None for grad in grads]
    sizes = [-1 if grad is None else grad.numel() for grad in dense]
    table = array("q", [*sizes, *map(address, dense), *[0] * count])
    for group in arrays, scalars:
        table.extend(map(Tensor.data_ptr, group))
        table.extend([0] * (3 * count - len(group)))
    common = table.buffer_info()[0], count, rule.formula, rule.decay1, rule.decay2, rule.epsilon
    parts = torch.get_num_threads()
    chains = [_ALL_DENSE.call(*common, part, parts) for part in range(parts)]
    for index, grad in enumerate(grads):
        if isinstance(grad, SparseRows):
            ids = np.ascontiguousarray(grad.ids.cpu().numpy(), np.int64)
            values, order = grad.values.contiguous(), _stable_order(ids, grad.height)
            width = math.prod(values.shape[1:])
            given = address(values), width, ids.ctypes.data, order.ctypes.data, len(ids)
            for part, rows in enumerate(_row_ranges(rule, ids, order, grad.height, parts)):
                chains[part] += _SPARSE.call(*common, index, *given, *rows, rule.every_row)
            work += width * (grad.height if rule.every_row else len(ids))
            widest = max(widest, width)
            alive.append((ids, values, order))
    launch([_PREPARE.call(*common)])
    shared = threads_for(max(work + sum(sizes), 0) * _WORK_PER_VALUE) > 1
    launch(chains if shared else [b"".join(chains)], widest)


def _row_ranges(
    rule: _Rule, ids: np.ndarray, order: np.ndarray, height: int, parts: int
) -> Iterable[tuple[int, int]]:
    if rule.every_row or not len(ids):
        return even_spans(height, parts)
    cuts = [ids.item(order[len(ids) * part // parts]) for part in range(1, parts)]
    return pairwise([0, *cuts, height])


def _stable_order(ids: np.ndarray, height: int) -> np.ndarray:
    """The stable argsort. Sorting keys that never tie is several times faster."""
    count = len(ids)
    if height * count >= 2**63:
        return ids.argsort(kind="stable")
    return np.sort(ids * count + np.arange(count)) % max(count, 1)


@torch.no_grad()
def _plain(rule: _Rule, target: _Target) -> None:
    grad = target.grad
    state = [tensor.data for tensor in target.state]  # Graphs that hold them stay valid.
    rate = target.rate.reshape(()).to(state[0].device)
    if target.powers:
        power1, power2 = (power.data.view(()) for power in target.powers)
        ahead1, ahead2 = (rule.decay1, rule.decay2) if isinstance(grad, SparseRows) else (1, 1)
        rate = rate * (1 - power2 * ahead2).sqrt() / (1 - power1 * ahead1)
        power1 *= rule.decay1
        power2 *= rule.decay2
    if isinstance(grad, Tensor):
        _plain_step(rule, grad, rate, *state)
    elif rule.every_row:
        _plain_step(rule, grad.dense(), rate, *state)
    else:
        ids, values = _totals(grad)
        touched = [tensor[ids] for tensor in state]
        _plain_step(rule, values, rate, *touched)
        for tensor, rows in zip(state, touched):
            tensor[ids] = rows


def _totals(grad: SparseRows) -> tuple[Tensor, Tensor]:
    """Each id with the sum of all its rows. Repeats stay, as counting them stalls a device."""
    ids, order = grad.ids.sort()
    first = torch.searchsorted(ids, ids)
    return ids, torch.zeros_like(grad.values).index_add_(0, first, grad.values[order])[first]


def _plain_step(rule: _Rule, grad: Tensor, rate: Tensor, param: Tensor, *moments: Tensor) -> None:
    step = grad
    if rule.formula == _ADAM:
        mean = moments[0].mul_(rule.decay1).add_(grad, alpha=1 - rule.decay1)
        square = moments[1].mul_(rule.decay2).addcmul_(grad, grad, value=1 - rule.decay2)
        step = mean / (square.sqrt() + rule.epsilon)
    elif rule.formula == _ADAGRAD:
        step = grad / (moments[0].addcmul_(grad, grad).sqrt() + rule.epsilon)
    elif rule.formula != _SGD:
        velocity = moments[0].mul_(rule.decay1).add_(grad)
        step = grad + rule.decay1 * velocity if rule.formula == _NESTEROV else velocity
    param -= rate * step
