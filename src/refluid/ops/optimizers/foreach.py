"""One optimizer step, in place, for many parameters."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from refluid.core.checks import check_shape
from refluid.core.primitive import operator
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | SparseRows]


class Formula(IntEnum):
    SGD = 0
    MOMENTUM = 1
    NESTEROV = 2
    ADAGRAD = 3
    ADAM = 4


class UpdateRule(NamedTuple):
    formula: Formula
    every_row: bool  # whether a row that a sparse gradient lacks changes
    decay1: float = 0.0
    decay2: float = 0.0
    epsilon: float = 0.0


@operator("Param, Grad, LearningRate, State ->", infer=lambda: None, no_grad=True, internal=True)
def update_all(
    params: list[Tensor],
    grads: list[Tensor | SparseRows],
    rates: list[Tensor],
    state: list[Tensor],
    *,
    rule: UpdateRule,
) -> None:
    """`state` holds each parameter's first accumulator, then each one's second, and so on.

    Adam's are two moments and two powers, which it advances. As in Fluid, a step with a sparse
    gradient is corrected by the advanced powers.
    """
    checked_state(params, grads, rates, state)
    for grad in grads:
        if isinstance(grad, SparseRows):
            grad.check()
    with torch.no_grad():
        for index, (param, grad, rate) in enumerate(zip(params, grads, rates)):
            # Through `data`, graphs that hold them stay valid.
            own = [tensor.data for tensor in (param, *state[index :: len(params)])]
            _update(rule, grad, rate.reshape(()).to(param.device), own[:3], own[3:])


def checked_state(
    params: Tensors, grads: Gradients, rates: Tensors, state: Tensors
) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters and moments, and the rates and powers. The shapes of all are checked."""
    moments = 2 * len(params)
    arrays, scalars = [*params, *state[:moments]], [*rates, *state[moments:]]
    shapes = [grad.shape if isinstance(grad, Tensor) else _checked_shape(grad) for grad in grads]
    for tensor, shape in zip(arrays, cycle(shapes)):
        if tensor.shape != shape:
            raise EnforceNotMet(
                f"a parameter or its moment has shape {list(tensor.shape)}, "
                f"but its gradient has {list(shape)}"
            )
    if set(map(Tensor.numel, scalars)) - {1}:
        raise EnforceNotMet("a learning rate or a power of beta must be one number")
    return arrays, scalars


def _checked_shape(grad: SparseRows) -> tuple[int, ...]:
    count, *row_shape = grad.values.shape
    check_shape("the ids of a sparse gradient", grad.ids, count)
    return grad.height, *row_shape


def _update(
    rule: UpdateRule, grad: Tensor | SparseRows, rate: Tensor, state: Tensors, powers: Tensors
) -> None:
    if powers:
        power1, power2 = (power.view(()) for power in powers)
        ahead1, ahead2 = (rule.decay1, rule.decay2) if isinstance(grad, SparseRows) else (1, 1)
        rate = rate * (1 - power2 * ahead2).sqrt() / (1 - power1 * ahead1)
        power1 *= rule.decay1
        power2 *= rule.decay2
    if isinstance(grad, Tensor):
        _step(rule, grad, rate, *state)
    elif rule.every_row:
        _step(rule, grad.dense(), rate, *state)
    else:
        ids, values = _totals(grad)
        touched = [tensor[ids] for tensor in state]
        _step(rule, values, rate, *touched)
        for tensor, rows in zip(state, touched):
            tensor[ids] = rows


def _totals(grad: SparseRows) -> tuple[Tensor, Tensor]:
    """Each id with the sum of all its rows. Repeats stay, as counting them stalls a device."""
    ids, order = grad.ids.sort()
    first = torch.searchsorted(ids, ids)
    return ids, torch.zeros_like(grad.values).index_add_(0, first, grad.values[order])[first]


def _step(rule: UpdateRule, grad: Tensor, rate: Tensor, param: Tensor, *moments: Tensor) -> None:
    step = grad
    if rule.formula is Formula.ADAM:
        mean = moments[0].mul_(rule.decay1).add_(grad, alpha=1 - rule.decay1)
        square = moments[1].mul_(rule.decay2).addcmul_(grad, grad, value=1 - rule.decay2)
        step = mean / (square.sqrt() + rule.epsilon)
    elif rule.formula is Formula.ADAGRAD:
        step = grad / (moments[0].addcmul_(grad, grad).sqrt() + rule.epsilon)
    elif rule.formula is not Formula.SGD:
        velocity = moments[0].mul_(rule.decay1).add_(grad)
        step = grad + rule.decay1 * velocity if rule.formula is Formula.NESTEROV else velocity
    param -= rate * step
