"""Weight decay, as terms added to gradients."""

from collections.abc import Iterable
from typing import Any

import torch

from paddle._src.fluid.framework import Block, VarBase, Variable, in_dygraph_mode
from paddle._src.fluid.framework.emit import emit_in
from refluid.core.sparse import SparseRows
from refluid.ir import VarType

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class WeightDecayRegularizer:
    """The base of the regularizers. A subclass defines `__call__`."""

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        """Add to `block` the operators that give the term to add to `grad`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _ScaledDecay(WeightDecayRegularizer):
    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = float(regularization_coeff)

    def __str__(self) -> str:
        name = type(self).__name__.removesuffix("Regularizer")
        return f"{name}, regularization_coeff={self._regularization_coeff:f}"


class L2DecayRegularizer(_ScaledDecay):
    """Adds `regularization_coeff * param` to a parameter's gradient.

    Give it to an optimizer as `regularization`, or to a `ParamAttr`, which outranks that.
    """

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        return emit_in(block, "scale", "_generated_var", X=param, scale=self._regularization_coeff)


class L1DecayRegularizer(_ScaledDecay):
    """Adds `regularization_coeff * sign(param)` to a parameter's gradient."""

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        sign = emit_in(block, "sign", "_generated_var", X=param)
        return emit_in(block, "scale", "", X=sign, Out=sign, scale=self._regularization_coeff)


L1Decay = L1DecayRegularizer
L2Decay = L2DecayRegularizer


def append_regularization_ops(
    parameters_and_grads: Iterable[Any], regularization: WeightDecayRegularizer | None = None
) -> list[Any]:
    """Add to each gradient its parameter's own regularizer, or else `regularization`.

    It takes and returns (parameter, gradient) pairs: `parameters_and_grads`.
    """
    if in_dygraph_mode():
        return _regularized(list(parameters_and_grads), regularization)
    pairs = []
    for param, grad in parameters_and_grads:
        regularizer = param.regularizer or regularization
        if grad is not None and regularizer is not None:
            block = grad.block
            with block.program._optimized_guard((param, grad)):
                terms = [grad, regularizer(param, grad, block)]
                if grad.type is VarType.SELECTED_ROWS:
                    # Decay reaches every row, so the sum needs a dense variable.
                    grad = block.create_var(name=f"{grad.name}@NEWGRAD@")
                emit_in(block, "sum", "", X=terms, Out=grad)
        pairs.append((param, grad))
    return pairs


def _regularized(pairs: list[Any], default: WeightDecayRegularizer | None) -> list[Any]:
    """One call adds each built-in kind of decay. The gradients that were given do not change."""
    members: dict[tuple[type, float], list[int]] = {}
    for index, (param, grad) in enumerate(pairs):
        regularizer: Any = param.regularizer or default
        if regularizer is None or grad is None:
            continue
        if (kind := type(regularizer)) is L2Decay or kind is L1Decay:
            members.setdefault((kind, regularizer._regularization_coeff), []).append(index)
        else:
            terms = [grad, regularizer(param, grad, grad.block)]
            pairs[index] = param, emit_in(grad.block, "sum", "_generated_var", X=terms)
    for (kind, coeff), indices in members.items():
        weights: Any = [pairs[index][0].rows for index in indices]
        grads = [pairs[index][1].rows for index in indices]
        grads = [grad.dense() if type(grad) is SparseRows else grad for grad in grads]
        with torch.no_grad():
            weights = torch._foreach_sign(weights) if kind is L1Decay else weights
            sums = torch._foreach_add(grads, weights, alpha=coeff)
        for index, total in zip(indices, sums):
            pairs[index] = pairs[index][0], VarBase.wrap(total)
    return pairs
