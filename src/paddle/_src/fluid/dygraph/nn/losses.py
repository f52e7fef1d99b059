"""Losses as layers."""

from collections.abc import Sequence
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.losses.sampled_losses import nce_sampler
from paddle._src.fluid.layers.math.reductions import reduce_mean, reduce_sum
from paddle._src.fluid.layers.tensor.reshaping import reshape

__all__ = ["BCELoss", "L1Loss", "MSELoss", "NCE", "NLLLoss"]

_REDUCTIONS: dict[str, Any] = {"mean": reduce_mean, "sum": reduce_sum, "none": lambda loss: loss}


class _Loss(Layer):
    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in _REDUCTIONS:
            kind = type(self).__name__
            raise ValueError(f"{kind}: reduction is 'mean', 'sum' or 'none', not {reduction!r}")
        super().__init__()
        self.reduction = reduction

    def _reduced(self, loss: Variable) -> Variable:
        return _REDUCTIONS[self.reduction](loss)


class MSELoss(_Loss):
    """`(input - label) ** 2`, whose `reduction` is "mean", "sum" or "none"."""

    def forward(self, input: Variable, label: Variable) -> Variable:
        return self._reduced(emit("square", X=emit("elementwise_sub", X=input, Y=label)))


class L1Loss(_Loss):
    """`abs(input - label)`, whose `reduction` is "mean", "sum" or "none"."""

    def forward(self, input: Variable, label: Variable) -> Variable:
        return self._reduced(emit("abs", X=emit("elementwise_sub", X=input, Y=label)))


class BCELoss(_Loss):
    """`-weight * (label * log(input) + (1 - label) * log(1 - input))`, of probabilities.

    Args:
        weight: A variable that broadcasts over the last axes.
        reduction: "mean", "sum" or "none".
    """

    def __init__(self, weight: Variable | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def forward(self, input: Variable, label: Variable) -> Variable:
        loss = self._helper.emit("bce_loss", X=input, Label=label)
        if self.weight is not None:
            loss = emit("elementwise_mul", X=loss, Y=_checked_weight(self.weight))
        return self._reduced(loss)


class NLLLoss(_Loss):
    """`-weight[label] * input[label]`, of log probabilities [n, classes, ...] and labels [n, ...].

    Args:
        weight: A variable with a number for each class.
        reduction: "sum", "none", or "mean", which divides by the sum of the labels' weights.
        ignore_index: A label whose weight is 0.
    """

    def __init__(
        self, weight: Variable | None = None, reduction: str = "mean", ignore_index: int = -100
    ) -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, ignore_index

    def forward(self, input: Variable, label: Variable) -> Variable:
        shape = list(input.shape)
        if len(shape) < 2:
            raise ValueError(f"NLLLoss: the input needs an axis of classes, but is {shape}")
        # The operator of 1.8.5 takes only rows and images.
        as_image = len(shape) not in (2, 4)
        if as_image:
            input, label = reshape(input, [0, 0, 1, -1]), reshape(label, [0, 1, -1])
        loss, _ = self._helper.emit(
            "nll_loss",
            X=input,
            Label=label,
            Weight=None if self.weight is None else _checked_weight(self.weight),
            reduction=self.reduction,
            ignore_index=self.ignore_index,
        )
        return reshape(loss, [0, *shape[2:]]) if as_image and self.reduction == "none" else loss


def _checked_weight(weight: Any) -> Variable:
    if not isinstance(weight, Variable):
        raise ValueError(f"a loss's weight must be a Variable, not {type(weight).__name__}")
    return weight


class NCE(Layer):
    """Noise-contrastive estimation: `layers.nce`, for inputs that are `dim` wide.

    Args:
        sample_weight: The weight of each row, for the calls that give none.
        param_attr: The ParamAttr of `weight`, whose shape is [num_total_classes, dim].
        bias_attr: The ParamAttr of `bias`. There is none unless this is given.
        num_neg_samples: How many classes are drawn for each row, by default 10.
        sampler: "uniform", "log_uniform", or "custom_dist", which takes a chance for each class.

    The other arguments are as in `layers.nce`.
    """

    @accepts_scope(
        "num_total_classes sample_weight param_attr bias_attr num_neg_samples sampler custom_dist "
        "seed is_sparse",
        sized=lambda x, *_, **given: given | {"dim": x.shape[1], "dtype": x.dtype},
    )
    @accepts_scope(
        "num_total_classes param_attr bias_attr num_neg_samples sampler custom_dist seed is_sparse",
        sized=lambda x, *_, **given: given | {"dim": x.shape[1], "dtype": x.dtype},
    )
    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Variable | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Sequence[float] | None = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._param_attr, self._bias_attr = param_attr, bias_attr
        tables, attrs = nce_sampler(
            self._helper, num_total_classes, num_neg_samples, sampler, custom_dist
        )
        self._inputs = {**tables, "SampleWeight": sample_weight}
        self._attrs = {**attrs, "seed": seed, "is_sparse": is_sparse}
        self._num_total_classes, self._num_neg_samples = num_total_classes, attrs["num_neg_samples"]
        self.weight = self.create_parameter([num_total_classes, dim], param_attr, dtype)
        self.bias = self.create_parameter([num_total_classes, 1], bias_attr or False, dtype, True)

    def forward(
        self, input: Variable, label: Variable, sample_weight: Variable | None = None
    ) -> Variable:
        slots = {"Input": input, "Label": label, "Weight": self.weight, "Bias": self.bias}
        if sample_weight is not None:
            slots["SampleWeight"] = sample_weight
        cost = self._helper.emit("nce", **self._inputs | slots, **self._attrs)
        return cost / (self._num_neg_samples + 1)
