"""One optimizer step for all dense gradients, in a few of torch's multi-tensor launches."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from refluid.core.transfers import level_array, to_device
from refluid.ir import Level
from refluid.ops.optimizers.foreach import (
    Formula,
    Gradients,
    Tensors,
    UpdateRule,
    checked_state,
    update_all,
)

_CHUNK = 256


@update_all.kernel("cuda", exempt=["LearningRate"])
def _update_all(
    params: Tensors, grads: Gradients, rates: Tensors, state: Tensors, *, rule: UpdateRule
) -> Any:
    count, device = len(params), params[0].device
    dense = [index for index, grad in enumerate(grads) if isinstance(grad, Tensor)]
    alike = all(param.device == device and param.dtype is params[0].dtype for param in params)
    if not (dense and alike and len({param.data_ptr() for param in params}) == count):
        return NotImplemented
    checked_state(params, grads, rates, state)
    slots = [state[start : start + count] for start in range(0, len(state), count)]
    if sparse := [index for index, grad in enumerate(grads) if not isinstance(grad, Tensor)]:
        tables, rows, table_rates = (_picked(each, sparse) for each in (params, grads, rates))
        update_all(tables, rows, table_rates, [x[i] for x in slots for i in sparse], rule=rule)
    with torch.no_grad():
        # Through `data`, graphs that hold them stay valid.
        weights = [param.data for param in _picked(params, dense)]
        # A launch takes many tensors only if each gradient has the strides of its parameter.
        laid_out = [grad.contiguous() for grad in _picked(grads, dense)]
        accumulators = [_picked(slot, dense) for slot in slots]
        _step(rule, weights, laid_out, _rates(_picked(rates, dense), device), *accumulators)
    return None


def _picked(items: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    return [items[index] for index in indices]


def _rates(rates: Tensors, device: torch.device) -> Tensor:
    """One number for all parameters, or one for each."""
    distinct = rates[:1] if all(rate is rates[0] for rate in rates) else rates
    return _vector([to_device(rate, device) for rate in distinct])


def _vector(numbers: list[Tensor]) -> Tensor:
    vectors = [number if number.ndim == 1 else number.reshape(1) for number in numbers]
    return torch.cat(vectors) if vectors[1:] else vectors[0]


def _step(
    rule: UpdateRule, params: list[Tensor], grads: list[Tensor], rates: Tensor, *state: list[Tensor]
) -> None:
    steps = grads
    if rule.formula is Formula.ADAM:
        means, squares, powers1, powers2 = state
        rates = rates * (1 - _vector(powers2)).sqrt() / (1 - _vector(powers1))
        torch._foreach_mul_(powers1, rule.decay1)
        torch._foreach_mul_(powers2, rule.decay2)
        torch._foreach_lerp_(means, grads, 1 - rule.decay1)
        torch._foreach_mul_(squares, rule.decay2)
        torch._foreach_addcmul_(squares, grads, grads, 1 - rule.decay2)
        steps = _over_root(means, squares, rule.epsilon)
    elif rule.formula is Formula.ADAGRAD:
        torch._foreach_addcmul_(state[0], grads, grads)
        steps = _over_root(grads, state[0], rule.epsilon)
    elif rule.formula is not Formula.SGD:
        steps = velocities = state[0]
        torch._foreach_mul_(velocities, rule.decay1)
        torch._foreach_add_(velocities, grads)
        if rule.formula is Formula.NESTEROV:
            steps = list(torch._foreach_add(grads, velocities, alpha=rule.decay1))
    rates = rates.to(params[0].dtype)
    if len(rates) == 1:
        torch._foreach_sub_(params, torch._foreach_mul(steps, rates.view(())))
    else:
        torch._foreach_addcmul_(params, steps, _spread(rates, params), -1)


def _over_root(values: list[Tensor], squares: list[Tensor], epsilon: float) -> list[Tensor]:
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(roots, epsilon)
    return list(torch._foreach_div(values, roots))


def _spread(rates: Tensor, params: Tensors) -> list[Tensor]:
    """Each rate in its parameter's shape. A multi-tensor launch does not broadcast."""
    chunks = Level.from_lengths([-(-param.numel() // _CHUNK) for param in params])
    owners = level_array(chunks, "segment_ids", rates.device)
    flat = rates.index_select(0, owners)[:, None].expand(-1, _CHUNK).contiguous()
    starts = (chunks.offsets * _CHUNK).tolist()
    return [flat.as_strided(x.shape, _strides(x.shape), start) for x, start in zip(params, starts)]


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
