"""One optimizer step for many parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from refluid import kernels
from refluid.core.primitive import operator
from refluid.core.sparse import SparseRows

STEPS: dict[str, Callable[..., None]] = {
    "adagrad": kernels.adagrad,
    "adam": kernels.adam,
    "momentum": kernels.momentum,
    "sgd": kernels.sgd,
}


@operator("Param, Grad, LearningRate, State ->", internal=True, no_grad=True)
def update_all(
    params: list[Tensor],
    grads: list[Tensor | SparseRows],
    rates: list[Tensor],
    state: list[Tensor],
    *,
    step: str,
    settings: Mapping[str, Any],
) -> None:
    """`state` holds each parameter's first accumulator, then each one's second, and so on."""
    count = len(params)
    accumulators = (state[start : start + count] for start in range(0, len(state), count))
    STEPS[step](params, grads, rates, *accumulators, **settings)
