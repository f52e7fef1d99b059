"""Optimizer steps. Each overwrites its parameter and its accumulators, and returns them.

Those that take only a `Tensor` gradient see a sparse one as dense, so every row moves.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Primitive, operator
from refluid.core.shapes import product, require_shape
from refluid.core.sparse import SparseRows
from refluid.errors import require
from refluid.ir import VarSpec
from refluid.ops.optimizers.foreach import Formula, UpdateRule, update_all

Gradient = Tensor | SparseRows


def update_shape(
    param: VarSpec, grad: VarSpec, rate: VarSpec | None, *state: VarSpec | None
) -> Any:
    require_shape("Grad", grad.shape, param.shape)
    require(not rate or product(rate.shape) in (1, -1), "LearningRate must be one number")
    return (param, *state) if state else param


def update_op(state: str = "", reads: str = "") -> Callable[[Callable[..., Any]], Primitive]:
    """Declare a step that overwrites `Param` and the slots in `state`, and also reads `reads`."""
    written = {f"{slot}Out": slot for slot in ("Param", *state.split())}
    slots = f"Param Grad LearningRate {state} {reads} -> {' '.join(written)}"
    return operator(slots, infer=update_shape, in_place=written, no_grad=True)


@update_op()
def sgd(param: Tensor, grad: Gradient, rate: Tensor) -> Tensor:
    """Step against the gradient."""
    update_all([param], [grad], [rate], [], rule=sgd_rule())
    return param


@sgd.foreach
def sgd_rule() -> UpdateRule:
    return UpdateRule(Formula.SGD, False)


@update_op("Velocity")
def momentum(
    param: Tensor,
    grad: Gradient,
    rate: Tensor,
    velocity: Tensor,
    *,
    mu: float,
    use_nesterov: bool = False,
) -> tuple[Tensor, Tensor]:
    """Step against a velocity that decays by `mu`."""
    rule = momentum_rule(mu=mu, use_nesterov=use_nesterov)
    update_all([param], [grad], [rate], [velocity], rule=rule)
    return param, velocity


@momentum.foreach
def momentum_rule(*, mu: float, use_nesterov: bool) -> UpdateRule:
    return UpdateRule(Formula.NESTEROV if use_nesterov else Formula.MOMENTUM, True, mu)


@update_op("Moment")
def adagrad(
    param: Tensor, grad: Gradient, rate: Tensor, moment: Tensor, *, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """Step against the gradient, over the root of the sum of its squares so far."""
    update_all([param], [grad], [rate], [moment], rule=adagrad_rule(epsilon=epsilon))
    return param, moment


@adagrad.foreach
def adagrad_rule(*, epsilon: float) -> UpdateRule:
    return UpdateRule(Formula.ADAGRAD, False, epsilon=epsilon)


@update_op("Moment1 Moment2 Beta1Pow Beta2Pow", reads="Beta1Tensor Beta2Tensor")
def adam(
    param: Tensor,
    grad: Gradient,
    rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    beta1_tensor: Tensor | None,
    beta2_tensor: Tensor | None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Take Adam's step. `lazy_mode` leaves alone the rows that a sparse gradient lacks."""
    rule = adam_rule(
        beta1=beta1 if beta1_tensor is None else beta1_tensor.item(),
        beta2=beta2 if beta2_tensor is None else beta2_tensor.item(),
        epsilon=epsilon,
        lazy_mode=lazy_mode,
    )
    update_all([param], [grad], [rate], [moment1, moment2, beta1_pow, beta2_pow], rule=rule)
    return param, moment1, moment2, beta1_pow, beta2_pow


@adam.foreach
def adam_rule(*, beta1: float, beta2: float, epsilon: float, lazy_mode: bool) -> UpdateRule:
    return UpdateRule(Formula.ADAM, not lazy_mode, beta1, beta2, epsilon)


@update_op("Moment InfNorm", reads="Beta1Pow")
def adamax(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment: Tensor,
    inf_norm: Tensor,
    beta1_pow: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Tensor, Tensor, Tensor]:
    """Adam with a decaying maximum in place of the mean square. It does not advance the power."""
    moment.lerp_(grad, 1 - beta1)
    inf_norm.mul_(beta2).add_(epsilon).clamp_min_(grad.abs())
    param.data.addcdiv_(moment * (rate / (1 - beta1_pow)), inf_norm, value=-1)
    return param, moment, inf_norm


@update_op("Moment")
def decayed_adagrad(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment: Tensor,
    *,
    decay: float = 0.95,
    epsilon: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    """Adagrad with a moving mean of the squares in place of their sum."""
    _average_square(moment, grad, decay)
    param.data.addcdiv_(rate * grad, moment.sqrt().add_(epsilon), value=-1)
    return param, moment


@operator(
    "Param, Grad, AvgSquaredGrad, AvgSquaredUpdate"
    " -> ParamOut, AvgSquaredGradOut, AvgSquaredUpdateOut",
    infer=lambda param, grad, *state: update_shape(param, grad, None, *state),
    in_place={f"{slot}Out": slot for slot in ("Param", "AvgSquaredGrad", "AvgSquaredUpdate")},
    no_grad=True,
)
def adadelta(
    param: Tensor,
    grad: Tensor,
    grad_square: Tensor,
    step_square: Tensor,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
    remeasure: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Scale the gradient by the size of recent steps over that of recent gradients.

    With `remeasure`, the step is worked out again once it counts among the recent ones. That is
    what Fluid does when the outputs are the inputs, as they are in training.
    """
    direction = grad / (_average_square(grad_square, grad, rho) + epsilon).sqrt_()
    step = (step_square + epsilon).sqrt_().mul_(direction)
    _average_square(step_square, step, rho)
    param.data.sub_((step_square + epsilon).sqrt_().mul_(direction) if remeasure else step)
    return param, grad_square, step_square


@update_op("Moment MeanSquare MeanGrad")
def rmsprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment: Tensor,
    mean_square: Tensor,
    mean_grad: Tensor | None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Step against the gradient over its recent root mean square, or deviation if `centered`."""
    require(mean_grad is not None or not centered, "centered=True needs the input MeanGrad")
    spread = _average_square(mean_square, grad, decay)
    if centered and mean_grad is not None:
        spread = spread - mean_grad.lerp_(grad, 1 - decay).square()
    moment.mul_(momentum).addcdiv_(rate * grad, (spread + epsilon).sqrt_())
    param.data.sub_(moment)
    return param, moment, mean_square, mean_grad


@operator(
    "Param, Grad, LearningRate, SquaredAccumulator, LinearAccumulator"
    " -> ParamOut, SquaredAccumOut, LinearAccumOut",
    infer=update_shape,
    in_place={
        "ParamOut": "Param",
        "SquaredAccumOut": "SquaredAccumulator",
        "LinearAccumOut": "LinearAccumulator",
    },
    no_grad=True,
)
def ftrl(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    squared: Tensor,
    linear: Tensor,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Follow the regularized leader. A weight is zero while its linear term is within `l1`."""
    before = squared.pow(-lr_power)
    after = squared.addcmul_(grad, grad).pow(-lr_power)
    linear.add_(grad).sub_((after - before) / rate * param.data)
    shrunk = (l1 * linear.sign() - linear) / (after / rate + 2 * l2)
    param.data.copy_(shrunk.masked_fill_(linear.abs() <= l1, 0))
    return param, squared, linear


@update_op("Moment1 Moment2", reads="Beta1Pow Beta2Pow")
def lamb(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
) -> tuple[Tensor, Tensor, Tensor]:
    """Adam's direction, without bias correction, at a length in proportion to the parameter's."""
    weights = param.data
    moment1.lerp_(grad, 1 - beta1)
    step = moment1 / _average_square(moment2, grad, beta2).sqrt().add_(epsilon)
    step.add_(weights, alpha=weight_decay)
    size, length = weights.norm(), step.norm()
    trust = torch.where((size > 0) & (length > 0), size / length, 1)
    weights.addcmul_(step, rate * trust, value=-1)
    return param, moment1, moment2


@update_op("Velocity")
def lars_momentum(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: float = 0.0005,
) -> tuple[Tensor, Tensor]:
    """Momentum, at a rate in proportion to the parameter's norm over its gradient's."""
    weights = param.data
    size, grad_size = weights.norm(), grad.norm()
    trust = lars_coeff * size / (grad_size + lars_weight_decay * size)
    rate = rate * torch.where((size > 0) & (grad_size > 0), trust, 1)
    velocity.mul_(mu).addcmul_(grad.add(weights, alpha=lars_weight_decay), rate)
    weights.sub_(velocity)
    return param, velocity


def _average_square(mean: Tensor, value: Tensor, decay: float) -> Tensor:
    return mean.mul_(decay).addcmul_(value, value, value=1 - decay)


_AVERAGE_STATE = [
    "sum_1",
    "sum_2",
    "sum_3",
    "num_accumulates",
    "old_num_accumulates",
    "num_updates",
]
_AVERAGE_SLOTS = {f"out_{name}": f"in_{name}" for name in _AVERAGE_STATE}
# A float32 sum of more terms than this loses too much of each new one.
_TERMS_IN_A_SUM = 16384


@operator(
    f"param {' '.join(_AVERAGE_SLOTS.values())} -> {' '.join(_AVERAGE_SLOTS)}",
    infer=lambda param, *state: state,
    in_place=_AVERAGE_SLOTS,
    no_grad=True,
)
def average_accumulates(
    param: Tensor,
    recent: Tensor,
    earlier: Tensor,
    last_window: Tensor,
    count: Tensor,
    last_count: Tensor,
    updates: Tensor,
    *,
    max_average_window: int,
    average_window: float = 0.0,
    min_average_window: int = 10000,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Add a parameter to its sum over the current window. A full window replaces the last one."""
    require(min_average_window <= max_average_window, "min_average_window exceeds the maximum")
    recent.add_(param.data)
    steps, counted = int(updates.add_(1)), int(count.add_(1))
    if steps % _TERMS_IN_A_SUM == 0:
        earlier.add_(recent)
        recent.zero_()
    share = int(torch.tensor(steps) * average_window)  # Rounded as float32, like the attribute.
    if counted >= max(min_average_window, min(max_average_window, share)):
        torch.add(recent, earlier, out=last_window)
        last_count.copy_(count)
        for emptied in (recent, earlier, count):
            emptied.zero_()
    return recent, earlier, last_window, count, last_count, updates
