"""Settings of a parameter, and of a layer's output."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from paddle._src.fluid.framework import as_list


@dataclass
class HookAttribute:
    """A 'pruning' hook zeroes a parameter's smallest values as `train` starts, and keeps them so.

    `sparsity_ratio` is their share, by default 0.6.

    Args:
        type: Must be "pruning".
    """

    type: str
    sparsity_ratio: float | None = None

    def __post_init__(self) -> None:
        if self.type != "pruning":
            raise ValueError(f"the only type of hook is 'pruning', not {self.type!r}")
        if not 0 <= (self.sparsity_ratio or 0) <= 1:
            raise ValueError(f"sparsity_ratio must be from 0 to 1, not {self.sparsity_ratio}")


@dataclass
class ParameterAttribute:
    """A parameter's name, first values and training. Parameters of one name are shared.

    Values are normal, or uniform between `initial_min` and `initial_max`, or `initializer(name)`.
    A mean or a deviation outranks a range. With none of these, the deviation is one over the root
    of the parameter's first dimension.

    Args:
        name: By default it follows from the layer's, as `_hidden.w0` and `_hidden.wbias` do.
        is_static: It is never updated.
        initial_mean, initial_std: If only one is given, the other is 0 or 0.01.
        l1_rate: After each step, values move towards zero by this times the learning rate.
        l2_rate: Weight decay, in place of the optimizer's `L2Regularization`.
        learning_rate: A factor on the optimizer's rate.
        momentum, gradient_clipping_threshold: These replace the optimizer's, unless they are 0.
        sparse_update: On the CPU, update only the rows that occur in a batch.
        update_hooks: A `Hook`, or a list of them.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> twos = paddle.attr.Param(name="w", initial_mean=2.0, initial_std=0.0)
    >>> paddle.parameters.create(layer.fc(x, 3, param_attr=twos))["w"][0]
    array([2., 2., 2.], dtype=float32)
    """

    name: str | None = None
    is_static: bool = False
    initial_std: float | None = None
    initial_mean: float | None = None
    initial_max: float | None = None
    initial_min: float | None = None
    l1_rate: float | None = None
    l2_rate: float | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    gradient_clipping_threshold: float | None = None
    sparse_update: bool = False
    update_hooks: Any = None
    initializer: Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(hook, HookAttribute) for hook in as_list(self.update_hooks)):
            raise TypeError("update_hooks takes attr.Hook('pruning'), or a list of hooks")
        if self.initial_mean is not None or self.initial_std is not None:
            self.initial_min = self.initial_max = None
        low, high = self.initial_min, self.initial_max
        if (low, high) != (None, None) and (low is None or high is None or low >= high):
            raise ValueError("initial_min and initial_max go together, and the first is less")

    @property
    def sparsity(self) -> float:
        """The share of the values that its hooks prune."""
        ratios = (hook.sparsity_ratio for hook in as_list(self.update_hooks))
        return max((0.6 if ratio is None else ratio for ratio in ratios), default=0.0)

    @property
    def is_smart(self) -> bool:
        """Whether the first values are left to the parameter's shape."""
        return self.initial_std is None and self.initial_mean is None and self.initial_min is None


@dataclass
class ExtraLayerAttribute:
    """Dropout on a layer's output, and a bound on the gradient that arrives there.

    Not every layer has these. One that does not refuses them, or ignores them if the same object
    was first given to one that does. `device` does not change results, and has no effect.

    Args:
        error_clipping_threshold: Each value of the gradient is clamped to plus or minus this.
        drop_rate: The probability that training zeroes a value. Testing multiplies by one minus it.
    """

    error_clipping_threshold: float | None = None
    drop_rate: float | None = None
    device: int | None = None
    is_applied: bool = field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not 0 <= (self.drop_rate or 0) <= 1:
            raise ValueError(f"drop_rate must be from 0 to 1, not {self.drop_rate}")
        if (self.error_clipping_threshold or 0) < 0:
            raise ValueError("error_clipping_threshold must not be negative")


Hook = HookAttribute
HookAttr = HookAttribute
Param = ParameterAttribute
ParamAttr = ParameterAttribute
Extra = ExtraLayerAttribute
ExtraAttr = ExtraLayerAttribute
