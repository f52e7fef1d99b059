"""The update rules of `paddle.v2`.

They are not operators, because a v2 program's event handler runs between a batch's gradients and
its update.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from refluid.core.sparse import SparseRows
from refluid.ops.optimizers.foreach import update_all
from refluid.ops.optimizers.updates import adam_rule
from refluid.ops.v2.sparse import v2_gradient_rows
from refluid.runtime.scope import Scope

Gradient = Tensor | SparseRows
State = dict[str, Tensor]

# The sums that each rule keeps for a value.
_SUMS = {
    "momentum": (),
    "adagrad": ("square",),
    "decayed_adagrad": ("square",),
    "rmsprop": ("square", "mean"),
    "adadelta": ("square", "step_square"),
    "adam": ("square", "mean"),
    "adamax": ("peak", "mean"),
}


@dataclass(frozen=True)
class UpdateRule:
    """`rho` is the decay of the squares, which Adam calls beta2.

    With `catches_up_momentum`, a skipped row makes up the steps that its velocity would have taken.
    """

    method: Literal[
        "momentum", "adagrad", "decayed_adagrad", "rmsprop", "adadelta", "adam", "adamax"
    ]
    beta1: float = 0.0
    rho: float = 0.0
    epsilon: float = 1e-6
    catches_up_momentum: bool = False


@dataclass(frozen=True)
class ParamOptions:
    """One parameter's settings. With `by_rows`, a row rests until it is in a gradient."""

    rate: float = 1.0
    momentum: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    threshold: float = 0.0
    by_rows: bool = False
    sparsity: float = 0.0


class Updater:
    """Applies a rule to the parameters in a scope, and keeps its sums."""

    def __init__(self, rule: UpdateRule, tunings: Mapping[str, ParamOptions]) -> None:
        self._rule, self._tunings = rule, tunings
        self._states: dict[str, State] = {}
        self._powers: dict[str, tuple[Tensor, Tensor]] = {}
        # For the parameters updated by rows, the steps at which each row last occurred and decayed.
        self._seen: dict[str, Tensor] = {}
        self._decayed: dict[str, Tensor] = {}
        self._pruned: dict[str, Tensor] = {}
        self._steps, self._rate = 0, 0.0

    def restart(self) -> None:
        """Count steps from the start again. The sums stay."""
        self._steps = 0
        self._powers.clear()
        self._seen.clear()
        self._decayed.clear()

    @torch.no_grad()
    def prune(self, scope: Scope) -> None:
        """Zero the smallest values of the parameters with a `sparsity`. Steps leave them zero."""
        for name, tuning in self._tunings.items():
            if tuning.sparsity:
                value = scope.variable(name).value.rows.detach()
                ranks = value.abs().flatten().argsort(descending=True, stable=True).argsort()
                # Single precision decides the count, as it did in the original.
                kept = int(np.float32(value.numel()) * (1 - np.float32(tuning.sparsity)))
                self._pruned[name] = (ranks >= kept).view(value.shape)
                value.masked_fill_(self._pruned[name], 0)
                scope.variable(name).bump_version()

    @torch.no_grad()
    def step(self, scope: Scope, gradients: Mapping[str, Gradient], rate: float) -> None:
        """Update every parameter. One without a gradient still decays, and keeps its momentum."""
        self._steps, self._rate = self._steps + 1, rate
        values = {name: scope.variable(name).value.rows.detach() for name in self._tunings}
        clamped = {
            name: _clamped(gradients[name], tuning.threshold)
            if name in gradients
            else torch.zeros_like(values[name])
            for name, tuning in self._tunings.items()
        }
        if self._rule.method == "adam":
            self._adam(values, clamped)
        else:
            for name, value in values.items():
                self._update(name, value, clamped[name])
        for name, pruned in self._pruned.items():
            values[name].masked_fill_(pruned, 0)
        for name in values:
            scope.variable(name).bump_version()

    @torch.no_grad()
    def catch_up(self, scope: Scope) -> None:
        """Give the rows that were skipped the decay that they are owed."""
        for name, decayed in self._decayed.items():
            tuning, variable = self._tunings[name], scope.variable(name)
            if tuning.l1 or tuning.l2:
                scale = self._states[name].get("scale", 1.0)
                owed = self._rate * tuning.rate * scale * (self._steps - decayed)
                _shrink(variable.value.rows.detach(), tuning, owed)
                decayed.fill_(self._steps)
                variable.bump_version()

    def _state(self, name: str, value: Tensor) -> State:
        if name not in self._states:
            tuning, keys = self._tunings[name], list(_SUMS[self._rule.method])
            keys += ["scale"] * bool(keys and tuning.by_rows) + ["velocity"] * bool(tuning.momentum)
            self._states[name] = {key: torch.zeros_like(value) for key in keys}
        return self._states[name]

    def _adam(self, values: Mapping[str, Tensor], gradients: Mapping[str, Gradient]) -> None:
        rule = self._rule
        columns: dict[int, list[Any]] = defaultdict(list)
        rates: dict[float, Tensor] = {}
        for name, value in values.items():
            state, factor = self._state(name, value), self._tunings[name].rate
            if name not in self._powers:
                self._powers[name] = value.new_full([1], rule.beta1), value.new_full([1], rule.rho)
            if factor not in rates:
                rates[factor] = value.new_full([1], self._rate * factor)
            row = value, gradients[name], rates[factor], state["mean"], state["square"]
            for index, item in enumerate((*row, *self._powers[name])):
                columns[index].append(item)
        if values:
            params, grads, steps, *accumulators = columns.values()
            adam = adam_rule(
                beta1=rule.beta1, beta2=rule.rho, epsilon=rule.epsilon, lazy_mode=False
            )
            update_all(params, grads, steps, list(chain(*accumulators)), rule=adam)
        for name, tuning in self._tunings.items():
            if tuning.l1:
                _shrink(values[name], tuning, self._rate * tuning.rate)

    def _update(self, name: str, value: Tensor, gradient: Gradient) -> None:
        tuning, state = self._tunings[name], self._state(name, value)
        decays = tuning.l1 or tuning.l2
        # The original had no update by rows for momentum with decay.
        by_rows = tuning.by_rows and not (tuning.momentum and decays)
        if by_rows and isinstance(gradient, Tensor):
            gradient = SparseRows(*v2_gradient_rows(gradient), len(value))
        if isinstance(gradient, SparseRows):
            rests = self._rule.method in ("momentum", "adagrad") and not (decays or tuning.momentum)
            if by_rows or rests:
                self._update_rows(name, value, gradient.merged())
                return
            gradient = gradient.dense()
        rate = self._rate * tuning.rate
        scale: Tensor | float = 1.0
        if self._rule.method == "adamax":
            _adamax(self._rule, value, gradient, state, rate / (1 - self._rule.beta1**self._steps))
        else:
            scale = _scale(self._rule, gradient, state, float(self._steps == 1))
            step = gradient.add(value, alpha=tuning.l2) if tuning.l2 and not tuning.l1 else gradient
            step = step * scale if isinstance(scale, Tensor) else step
            if tuning.momentum:
                value.add_(state["velocity"].mul_(tuning.momentum).sub_(step, alpha=rate))
            else:
                value.sub_(step, alpha=rate)
        if tuning.l1:
            _shrink(value, tuning, rate * scale)

    def _update_rows(self, name: str, value: Tensor, gradient: SparseRows) -> None:
        tuning, state, ids = self._tunings[name], self._states[name], gradient.ids
        if name not in self._seen:
            column = len(value), *[1] * (value.ndim - 1)
            self._seen[name], self._decayed[name] = ids.new_zeros(column), ids.new_zeros(column)
        seen, sums = self._seen[name][ids], {key: each[ids] for key, each in state.items()}
        rows, skipped = value[ids], (self._steps - 1 - seen).to(value.dtype)
        if self._rule.method in ("decayed_adagrad", "rmsprop"):
            for key in _SUMS[self._rule.method]:
                sums[key] *= self._rule.rho**skipped
        scale = _scale(self._rule, gradient.values, sums, (seen == 0).to(value.dtype))
        rate = self._rate * tuning.rate * scale
        if tuning.momentum:
            if self._rule.catches_up_momentum:
                _catch_up_momentum(rows, sums["velocity"], tuning.momentum, skipped)
            rows += sums["velocity"].mul_(tuning.momentum).sub_(rate * gradient.values)
        else:
            rows -= rate * gradient.values
        if tuning.l1 or tuning.l2:
            _shrink(rows, tuning, rate * (self._steps - self._decayed[name][ids]))
            self._decayed[name][ids] = self._steps
        value[ids], self._seen[name][ids] = rows, self._steps
        for key, each in state.items():
            each[ids] = scale if key == "scale" else sums[key]


def _clamped(gradient: Gradient, threshold: float) -> Gradient:
    if not threshold:
        return gradient
    if isinstance(gradient, SparseRows):
        merged = gradient.merged()
        return merged._replace(values=merged.values.clamp(-threshold, threshold))
    return gradient.clamp(-threshold, threshold)


def _scale(
    rule: UpdateRule, gradient: Tensor, sums: State, first: Tensor | float
) -> Tensor | float:
    """Add a gradient to the sums, and give the factor on its step. `first` is 1 on the first."""
    if rule.method == "momentum":
        return 1.0
    square, rho, epsilon = sums["square"], rule.rho, rule.epsilon
    if rule.method == "adagrad":
        return (square.addcmul_(gradient, gradient) + epsilon).rsqrt_()
    if rule.method == "adadelta":
        square.mul_(rho).addcmul_(gradient, gradient, value=1 - rho)
        scale = ((sums["step_square"] + epsilon) / (square + epsilon)).sqrt_()
        sums["step_square"].lerp_((scale * gradient).square_(), 1 - rho)
        return scale
    square.mul_(rho).addcmul_(gradient, gradient * (1 - rho + rho * first))
    if rule.method == "rmsprop":
        square = (square - sums["mean"].lerp_(gradient, 1 - rho).square()).clamp_min_(0)
    return (square + epsilon).rsqrt_()


def _catch_up_momentum(value: Tensor, velocity: Tensor, momentum: float, steps: Tensor) -> None:
    """Take, all at once, a number of steps without a gradient."""
    left = momentum**steps
    value.addcmul_(velocity, steps if momentum == 1 else momentum * (1 - left) / (1 - momentum))
    velocity.mul_(left)


def _adamax(rule: UpdateRule, value: Tensor, gradient: Tensor, sums: State, rate: float) -> None:
    mean = sums["mean"].lerp_(gradient, 1 - rule.beta1)
    peak = sums["peak"].mul_(rule.rho).clamp_min_(gradient.abs())
    value.sub_((mean / peak).masked_fill_(peak == 0, 0), alpha=rate)


def _shrink(value: Tensor, tuning: ParamOptions, rate: Tensor | float) -> None:
    """Decay that follows a step: move towards zero by the L1 rate, then divide by the L2 rate."""
    size = (value.abs() - rate * tuning.l1).clamp_min_(0)
    value.sign_().mul_(size).div_(1 + rate * tuning.l2)
