"""Optimizer steps, in place, on many parameters at once.

Every argument but the options is a list with an item for each parameter.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.kernels.checks import check_size
from refluid.kernels.dispatch import tunable
from refluid.kernels.launch import Routine, address, launch, padded, threads_for
from refluid.kernels.sparse import SparseRows

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | SparseRows]

_DENSE, _SPARSE, _SCALE = map(Routine, ["updates.dense", "updates.sparse", "updates.scale"])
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
    states: list[Tensors],
    powers: Iterable[Tensors] = (),
) -> None:
    targets = [
        _Target(grad, rate, tensors[: len(states)], tensors[len(states) :])
        for grad, rate, *tensors in zip(grads, rates, *states, *powers, strict=True)
    ]
    native = [_check(target) for target in targets]  # all of them, before anything changes
    batch = _Batch(rule)
    for target, is_native in zip(targets, native):
        if is_native:
            batch.add(target)
        else:
            _plain(rule, target)
    batch.run()


def _check(target: _Target) -> bool:
    """Raise if the tensors do not fit together, and say whether native code can take them."""
    grad, rate, state, powers = target
    shape = state[0].shape
    if isinstance(grad, SparseRows):
        grad.check()
        values, given = grad.values, torch.Size([grad.height, *grad.values.shape[1:]])
    else:
        values, given = grad, grad.shape
    for other in given, *(moment.shape for moment in state[1:]):
        if other != shape:
            raise EnforceNotMet(
                f"a parameter has shape {list(shape)}, but its gradient or moment has {list(other)}"
            )
    for scalar in rate, *powers:
        check_size("a learning rate or a power of beta", scalar, 1)
    return tunable(values, *state, *powers) and all(map(Tensor.is_contiguous, state))


class _Batch:
    """Native updates, gathered for one launch."""

    def __init__(self, rule: _Rule) -> None:
        self.rule = rule
        self._clear()

    def _clear(self) -> None:
        self.params: set[int] = set()
        self.chains = [b""] * torch.get_num_threads()
        self.work = self.widest = 0
        self.alive: list[object] = []

    def add(self, target: _Target) -> None:
        grad, rate, state, powers = target
        formula, _, decay1, decay2, epsilon = self.rule
        if state[0].data_ptr() in self.params:
            self.run()
        self.params.add(state[0].data_ptr())
        step = rate.item()
        if powers:
            ahead1, ahead2 = (decay1, decay2) if isinstance(grad, SparseRows) else (1, 1)
            step *= _correction(powers[0].item() * ahead1, powers[1].item() * ahead2)
            self.chains[-1] += _SCALE.call(powers[0].data_ptr(), decay1)
            self.chains[-1] += _SCALE.call(powers[1].data_ptr(), decay2)
        addresses = [*map(Tensor.data_ptr, state), 0, 0][:3]
        common = formula, step, decay1, decay2, epsilon, *addresses
        if isinstance(grad, SparseRows):
            self._add_sparse(common, grad)
        else:
            self._add_dense(common, grad.contiguous())

    def _add_dense(self, common: tuple[float, ...], grad: Tensor) -> None:
        size = grad.numel()
        share = max(padded(-(-size // len(self.chains))), 1024)
        for index, start in enumerate(range(0, size, share)):
            end = min(start + share, size)
            self.chains[index] += _DENSE.call(*common, address(grad, start), start, end)
        self.work += size
        self.alive.append(grad)

    def _add_sparse(self, common: tuple[float, ...], grad: SparseRows) -> None:
        ids = np.ascontiguousarray(grad.ids.cpu().numpy(), np.int64)
        values, order = grad.values.contiguous(), _stable_order(ids, grad.height)
        width, parts, every_row = math.prod(values.shape[1:]), len(self.chains), self.rule.every_row
        if every_row or not len(ids):
            cuts = [grad.height * part // parts for part in range(1, parts)]
        else:
            cuts = [ids.item(order[len(ids) * part // parts]) for part in range(1, parts)]
        given = address(values), width, ids.ctypes.data, order.ctypes.data, len(ids)
        for index, rows in enumerate(pairwise([0, *cuts, grad.height])):
            self.chains[index] += _SPARSE.call(*common, *given, *rows, every_row)
        self.work += width * (grad.height if every_row else len(ids))
        self.widest = max(self.widest, width)
        self.alive.append((ids, values, order))

    def run(self) -> None:
        if any(self.chains):
            shared = threads_for(self.work * _WORK_PER_VALUE) > 1
            launch(self.chains if shared else [b"".join(self.chains)], self.widest)
        self._clear()


def _correction(power1: float, power2: float) -> float:
    """Adam's factor on the learning rate, which undoes the moments' start at zero."""
    return math.sqrt(1 - power2) / (1 - power1) if power1 != 1 and power2 <= 1 else math.nan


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
