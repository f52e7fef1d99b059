"""Weight decay, as terms added to gradients."""

from paddle.fluid.framework import Block, Variable


class WeightDecayRegularizer:
    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        """Add to `block` the operators that give the term to add to `grad`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")
