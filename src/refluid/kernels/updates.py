"""Optimizer steps, in place, on many parameters at once.

Every argument but the options is a list with an item for each parameter.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from refluid.kernels.sparse import SparseRows

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | SparseRows]


def sgd(params: Tensors, grads: Gradients, rates: Tensors) -> None:
    """Step against the gradient."""

    def rule(grad: Tensor, rate: Tensor, param: Tensor) -> None:
        param -= rate * grad

    for param, grad, rate in zip(params, grads, rates, strict=True):
        _apply(rule, grad, rate, [param], every_row=False)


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

    def rule(grad: Tensor, rate: Tensor, param: Tensor, velocity: Tensor) -> None:
        velocity.mul_(mu).add_(grad)
        param -= rate * (grad + mu * velocity if use_nesterov else velocity)

    for param, grad, rate, velocity in zip(params, grads, rates, velocities, strict=True):
        _apply(rule, grad, rate, [param, velocity], every_row=True)


def adagrad(
    params: Tensors, grads: Gradients, rates: Tensors, moments: Tensors, *, epsilon: float = 1e-6
) -> None:
    """Step against the gradient, over the root of the sum of its squares so far."""

    def rule(grad: Tensor, rate: Tensor, param: Tensor, moment: Tensor) -> None:
        moment += grad * grad
        param -= rate * grad / (moment.sqrt() + epsilon)

    for param, grad, rate, moment in zip(params, grads, rates, moments, strict=True):
        _apply(rule, grad, rate, [param, moment], every_row=False)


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
    """Take Adam's step and advance the powers. `lazy_mode` skips the rows with no gradient."""

    def rule(grad: Tensor, rate: Tensor, param: Tensor, mean: Tensor, square: Tensor) -> None:
        mean.mul_(beta1).add_(grad, alpha=1 - beta1)
        square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        param -= rate * (mean / (square.sqrt() + epsilon))

    columns = params, grads, rates, moments1, moments2, beta1_pows, beta2_pows
    for param, grad, rate, mean, square, power1, power2 in zip(*columns, strict=True):
        rate = rate * (1 - power2).sqrt() / (1 - power1)
        _apply(rule, grad, rate, [param, mean, square], every_row=not lazy_mode)
        power1.data.mul_(beta1)
        power2.data.mul_(beta2)


def _apply(
    rule: Callable[..., None],
    grad: Tensor | SparseRows,
    rate: Tensor,
    state: Tensors,
    every_row: bool,
) -> None:
    state = [tensor.data for tensor in state]
    rate = rate.detach().reshape(())
    if isinstance(grad, Tensor):
        rule(grad.detach(), rate, *state)
    elif every_row:
        rule(grad.dense().detach(), rate, *state)
    else:
        ids, values, _ = grad.merged()
        touched = [tensor[ids] for tensor in state]
        rule(values.detach(), rate, *touched)
        for tensor, rows in zip(state, touched):
            tensor[ids] = rows
