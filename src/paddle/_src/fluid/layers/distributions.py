"""Probability distributions, whose methods are layers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, check_type, checked
from paddle._src.fluid.layers.math.activations import exp, log, square
from paddle._src.fluid.layers.math.elementwise import elementwise_add, elementwise_mul
from paddle._src.fluid.layers.math.logic import less_than
from paddle._src.fluid.layers.math.reductions import reduce_max, reduce_sum
from paddle._src.fluid.layers.random import gaussian_random, uniform_random
from paddle._src.fluid.layers.tensor import reshaping
from paddle._src.fluid.layers.tensor.creation import assign, cast, zeros_like
from paddle._src.fluid.layers.tensor.factories import eye

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

_TENSORS = (Variable, np.ndarray, list)
_LOG_TWO_PI = math.log(2 * math.pi)


def _as_variables(*parameters: Any) -> list[Variable]:
    """Variables stay as they are. Numbers, lists and arrays become float32 of one shape."""
    count = sum(isinstance(each, Variable) for each in parameters)
    if count == len(parameters):
        return list(parameters)
    if count:
        raise ValueError("if one parameter of a distribution is a Variable, all must be")
    arrays = np.broadcast_arrays(*(np.array(each, "float32", ndmin=1) for each in parameters))
    return [assign(array.copy()) for array in arrays]


@checked(shape=(list,), seed=(int,))
def _sample(
    standard: Callable[..., Variable], loc: Variable, scale: Variable, shape: list[int], seed: int
) -> Variable:
    batch = loc + scale
    sizes = [
        size if size >= 0 else reshaping.shape(batch)[axis] for axis, size in enumerate(batch.shape)
    ]
    noise = standard([*shape, *sizes], dtype=batch.dtype, seed=seed)
    # `*` and `+` would line a batch axis up with the first axis, not with the last ones.
    return elementwise_add(elementwise_mul(noise, scale), loc)


class Distribution:
    """What a distribution may offer. Each subclass says which of these it has."""

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}")

    def sample(self, *args: Any, **kwargs: Any) -> Variable:
        raise self._lacks("sample")

    def entropy(self) -> Variable:
        raise self._lacks("entropy")

    def kl_divergence(self, other: Any) -> Variable:
        raise self._lacks("kl_divergence")

    def log_prob(self, value: Variable) -> Variable:
        raise self._lacks("log_prob")


class Uniform(Distribution):
    """Values spread evenly between `low` and `high`.

    The two broadcast. Both are variables, or both are floats, lists or arrays.
    """

    @checked(low=(float, *_TENSORS), high=(float, *_TENSORS))
    def __init__(self, low: Any, high: Any) -> None:
        self.all_arg_is_float = isinstance(low, float) and isinstance(high, float)
        self.low, self.high = _as_variables(low, high)

    def sample(self, shape: list[int], seed: int = 0) -> Variable:
        """Draws of shape `shape`, followed by that of the parameters unless both are floats."""
        unit = partial(uniform_random, min=0.0, max=1.0)
        draws = _sample(unit, self.low, self.high - self.low, shape, seed)
        return reshaping.reshape(draws, shape) if self.all_arg_is_float else draws

    @checked(value=WIDE_FLOATS)
    def log_prob(self, value: Variable) -> Variable:
        """`-log(high - low)` strictly between the bounds, and minus infinity elsewhere."""
        above, below = less_than(self.low, value), less_than(value, self.high)
        return log(cast(above, value.dtype) * cast(below, value.dtype)) - self.entropy()

    def entropy(self) -> Variable:
        """`log(high - low)`."""
        return log(self.high - self.low)


class Normal(Distribution):
    """Independent normal values, with means `loc` and standard deviations `scale`.

    The two broadcast. Both are variables, or both are floats, lists or arrays.
    """

    @checked(loc=(float, *_TENSORS), scale=(float, *_TENSORS))
    def __init__(self, loc: Any, scale: Any) -> None:
        self.all_arg_is_float = isinstance(loc, float) and isinstance(scale, float)
        self.loc, self.scale = _as_variables(loc, scale)

    def sample(self, shape: list[int], seed: int = 0) -> Variable:
        """Draws of shape `shape`, followed by that of the parameters unless both are floats."""
        draws = _sample(gaussian_random, self.loc, self.scale, shape, seed)
        return reshaping.reshape(draws, shape) if self.all_arg_is_float else draws

    def entropy(self) -> Variable:
        """`log(scale) + (1 + log(2 pi)) / 2`, for each value."""
        return log(self.scale + zeros_like(self.loc)) + (1 + _LOG_TWO_PI) / 2

    @checked(value=WIDE_FLOATS)
    def log_prob(self, value: Variable) -> Variable:
        """The logarithm of the density at each value."""
        return square((value - self.loc) / self.scale) * -0.5 - log(self.scale) - _LOG_TWO_PI / 2

    def kl_divergence(self, other: "Normal") -> Variable:
        """KL(self || other), for each value."""
        check_type("kl_divergence", "other", other, Normal)
        ratio = square(self.scale / other.scale)
        return (ratio + square((self.loc - other.loc) / other.scale) - 1.0 - log(ratio)) * 0.5


class Categorical(Distribution):
    """A choice along the last axis of `logits`. It has an entropy and a KL divergence."""

    @checked(logits=_TENSORS)
    def __init__(self, logits: Any) -> None:
        [self.logits] = _as_variables(logits)

    def _log_probabilities(self) -> Variable:
        shifted = self.logits - reduce_max(self.logits, -1, keep_dim=True)
        return shifted - log(reduce_sum(exp(shifted), -1, keep_dim=True))

    def entropy(self) -> Variable:
        """`-sum(p * log(p))`, with a last axis of size 1."""
        logs = self._log_probabilities()
        return reduce_sum(exp(logs) * logs, -1, keep_dim=True) * -1.0

    def kl_divergence(self, other: "Categorical") -> Variable:
        """KL(self || other), with a last axis of size 1."""
        check_type("kl_divergence", "other", other, Categorical)
        logs = self._log_probabilities()
        return reduce_sum(exp(logs) * (logs - other._log_probabilities()), -1, keep_dim=True)


class MultivariateNormalDiag(Distribution):
    """A normal vector with independent parts. It has an entropy and a KL divergence.

    Args:
        loc: The mean, of shape [k].
        scale: The covariance, a diagonal matrix of shape [k, k].
    """

    @checked(loc=_TENSORS, scale=_TENSORS)
    def __init__(self, loc: Any, scale: Any) -> None:
        if isinstance(loc, Variable) != isinstance(scale, Variable):
            raise ValueError("if one parameter of a distribution is a Variable, all must be")
        [self.loc], [self.scale] = _as_variables(loc), _as_variables(scale)

    def _variances(self) -> Variable:
        return reduce_sum(self.scale * eye(self.scale.shape[-1], dtype=self.scale.dtype), -1)

    def entropy(self) -> Variable:
        """`(k * (1 + log(2 pi)) + log(det(scale))) / 2`, of shape [1]."""
        return reduce_sum(log(self._variances()) + (1 + _LOG_TWO_PI)) * 0.5

    def kl_divergence(self, other: "MultivariateNormalDiag") -> Variable:
        """KL(self || other), of shape [1]."""
        check_type("kl_divergence", "other", other, MultivariateNormalDiag)
        variances = other._variances()
        ratio = self._variances() / variances
        return reduce_sum(ratio + square(other.loc - self.loc) / variances - 1.0 - log(ratio)) * 0.5
