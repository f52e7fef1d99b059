"""Optimizer steps that shrink the parameter, or that blur or thin out its gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.errors import require
from refluid.ir import VarType
from refluid.ops.optimizers.updates import momentum, update_op, update_shape
from refluid.ops.random.distributions import gaussian_random

# The sparsity of deep gradient compression once its warm-up is over.
_FINAL_SPARSITY = 0.999


def _shrink(param: Tensor, step: Tensor, rate: Tensor, l1: float, l2: float) -> Tensor:
    moved = param - rate * step
    if l1 > 0:
        moved = moved.sign() * (moved.abs() - rate * l1).relu()
    return param.copy_(moved / (1 + rate * l2))


@update_op()
def proximal_gd(
    param: Tensor, grad: Tensor, rate: Tensor, *, l1: float = 0.0, l2: float = 0.0
) -> Tensor:
    """Step against the gradient, then apply the proximal map of an L1 and an L2 penalty."""
    return _shrink(param, grad, rate.reshape(()), l1, l2)


@update_op("Moment")
def proximal_adagrad(
    param: Tensor, grad: Tensor, rate: Tensor, moment: Tensor, *, l1: float = 0.0, l2: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The same with Adagrad's step, which is zero for a value that has had no gradient yet."""
    moment.addcmul_(grad, grad)
    step = torch.where(moment == 0, 0, grad / moment.sqrt())
    return _shrink(param, step, rate.reshape(()), l1, l2), moment


@operator(
    "Param, Grad, LearningRate -> ParamOut",
    infer=update_shape,
    in_place={"ParamOut": "Param"},
    no_grad=True,
    tags={Tag.RANDOM},
)
def dpsgd(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    *,
    clip: float = 10.0,
    batch_size: float = 16.0,
    sigma: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """Step against the gradient, cut to the norm `clip`, plus one normal number for all values."""
    dtype = VarType.FP64 if param.dtype is torch.float64 else VarType.FP32
    # Of the polar method's pair, the original takes the one that its library gives second.
    pair = gaussian_random(
        None, None, shape=[2], dtype=dtype, std=sigma, seed=seed, device=param.device
    )
    length = torch.linalg.vector_norm(grad)
    clipped = grad * torch.where(length > clip, clip / length, 1)
    return param.sub_(rate.reshape(()) * (clipped + pair[1] / batch_size))


@update_op("U V", reads="Step")
def compressed_momentum(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    residual: Tensor,
    step: Tensor,
    *,
    mu: float,
    use_nesterov: bool = False,
    rampup_begin_step: int,
    rampup_step: int,
    sparsity: Sequence[float],
) -> tuple[Tensor, Tensor, Tensor]:
    """Momentum, of whose steps only the largest are taken. The rest add up in `residual`."""
    elapsed = int(step.item()) - rampup_begin_step
    if elapsed < 0:
        momentum(param, grad, rate, velocity, mu=mu, use_nesterov=use_nesterov)
        return param, velocity, residual
    period = elapsed * len(sparsity) // rampup_step
    held_back = sparsity[period] if period < len(sparsity) else _FINAL_SPARSITY
    require(0 <= held_back < 1, f"a sparsity must be in [0, 1), not {held_back}")
    if use_nesterov:
        residual.add_(velocity.add_(grad).mul_(mu)).add_(grad)
    else:
        residual.add_(velocity.mul_(mu).add_(grad))
    sizes = residual.abs().flatten()
    largest = sizes.topk(int(len(sizes) * (1 - held_back))).indices
    taken = torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, largest, True).view(grad.shape)
    param.sub_(rate.reshape(()) * residual * taken)
    return param, velocity.masked_fill_(taken, 0), residual.masked_fill_(taken, 0)
