"""The first values of parameters. Each initializer puts one operator in the startup program."""

import math
from typing import Any

from paddle.fluid.framework import Block, Operator, Variable


class Initializer:
    def __call__(self, var: Variable, block: Block) -> Operator:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def _compute_fans(self, var: Variable) -> tuple[int, int]:
        """How many inputs feed each output, and how many outputs each input feeds."""
        if len(var.shape) <= 2:
            sizes = var.shape or (1,)
            return sizes[0], sizes[-1]
        filters, channels, *window = var.shape
        return channels * math.prod(window), filters * math.prod(window)


def _fill(var: Variable, block: Block, op_type: str, **attrs: Any) -> Operator:
    attrs |= {"shape": var.shape, "dtype": var.dtype}
    return block._prepend_op(type=op_type, outputs={"Out": var}, attrs=attrs)


def _draw(var: Variable, block: Block, op_type: str, seed: int, **attrs: Any) -> Operator:
    return _fill(var, block, op_type, seed=seed or block.program.random_seed, **attrs)


class ConstantInitializer(Initializer):
    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        self._value = value
        self._force_cpu = force_cpu

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _fill(var, block, "fill_constant", value=self._value, force_cpu=self._force_cpu)


class XavierInitializer(Initializer):
    """Variance 2 / (fan_in + fan_out). It is the default for weights."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: int | None = None,
        fan_out: int | None = None,
        seed: int = 0,
    ) -> None:
        self._uniform = uniform
        self._fan_in = fan_in
        self._fan_out = fan_out
        self._seed = seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan_in, fan_out = self._compute_fans(var)
        fans = (self._fan_in or fan_in) + (self._fan_out or fan_out)
        return _centred(var, block, 2 / fans, self._uniform, self._seed)


def _centred(var: Variable, block: Block, variance: float, uniform: bool, seed: int) -> Operator:
    if uniform:
        limit = math.sqrt(3 * variance)
        return _draw(var, block, "uniform_random", seed, min=-limit, max=limit)
    return _draw(var, block, "gaussian_random", seed, mean=0.0, std=math.sqrt(variance))


Constant = ConstantInitializer
Xavier = XavierInitializer
