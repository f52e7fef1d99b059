"""The graph that layer calls build. A node is a size, parameters and a way to become operators."""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.error_context import call_site
from paddle._src.v2.activation import Base
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.data_type import DataType, InputType
from paddle._src.v2.weights import Weight
from refluid.errors import Unsupported

if TYPE_CHECKING:
    from paddle._src.v2.builder import NetworkBuilder
    from paddle._src.v2.evaluator.base import Evaluator
    from paddle._src.v2.layer.steps import StepNetwork

# The variables of a lowered layer: "value", "id", the "columns" and "entries" of sparse rows, and
# whatever else it offers, such as "prob" or "state".
Fields = dict[str, Variable]
Lower = Callable[["NetworkBuilder"], Variable | Fields]
Bias = Param | bool | None

name_counts: Counter[str] = Counter()
layers_by_name: dict[str, LayerOutput] = {}
# The step functions that are running, innermost last.
open_steps: list[StepNetwork] = []
_order = itertools.count()

# The types of layer in which the original's engine ran dropout and error clipping.
_APPLY_EXTRA = {
    "addto",
    "batch_norm",
    "concat",
    "conv",
    "conv3d",
    "factorization_machine",
    "fc",
    "first_seq",
    "last_seq",
    "lstmemory",
    "mixed",
    "multiplex",
    "repeat",
    "row_conv",
    "selective_fc",
    "seq_pooling",
    "seqconcat",
    "seqreshape",
    "tensor",
}


class LayerOutput:
    """What a layer call returns, and other layers take as input.

    Layers add and subtract with `+` and `-`, and `*` scales one by a number or a layer of size 1.

    Args:
        layer_type: Its kind, such as "fc".
        parents: The layers that it reads.
        activation: What it applies to its result.
        size: The width of its rows.
        num_filters: The channels of its images.
        outputs: The names of its results, for `get_output`.
        img_norm_type, reverse: Kept as attributes, and otherwise unused.
    """

    lower: Lower

    def __init__(
        self,
        name: str,
        layer_type: str,
        parents: Any = None,
        activation: Base | None = None,
        num_filters: int | None = None,
        img_norm_type: str | None = None,
        size: Any = None,
        outputs: Sequence[str] | None = None,
        reverse: bool | None = None,
    ) -> None:
        self.name = name
        self.layer_type = layer_type
        self.parents = layers_in(parents, name)
        self.activation = activation
        self.num_filters = num_filters
        self.img_norm_type = img_norm_type
        self.size: int = size
        self.outputs = list(outputs or ["default"])
        self.reverse = reverse
        # What a row is, and how deeply rows are nested in sequences.
        self.kind = DataType.Dense
        self.level: int = max((parent.level for parent in self.parents), default=0)
        self.frame = (0, 0, 0)
        self.data_type: InputType | None = None
        self.weights: list[Weight] = []
        self.bias: Weight | None = None
        self.extra = Extra()
        # Whether `lower` applies the activation itself, as a recurrence does.
        self.activates = False
        # A cost's factor in the sum that training lowers. Other layers have None.
        self.coeff: float | None = None
        # A quicker way to multiply the output by a matrix than to compute it first.
        self.matmul: Callable[[NetworkBuilder, Variable], Variable] | None = None
        self.evaluators: list[Evaluator] = []
        self.step = open_steps[-1] if open_steps else None
        self.full_name = f"{name}@{self.step.name}" if self.step else name
        self.origin = call_site()
        self.order = next(_order)

    @property
    def depth(self) -> int:
        return self.frame[0] or 1

    @property
    def height(self) -> int:
        return self.frame[1]

    @property
    def width(self) -> int:
        return self.frame[2]

    def set_input(self, input: LayerOutput) -> None:
        """Say which layer a memory remembers."""
        raise TypeError(f"set_input is for memories, and {self.name!r} is not one")

    def weight(
        self,
        index: int | str,
        dims: Sequence[int],
        attr: Param | None,
        shape: Sequence[int] | None = None,
        is_statistic: bool = False,
    ) -> Weight:
        """Declare the parameter of an input, or the "bias"."""
        if not isinstance(attr, Param | None):
            raise TypeError(f"{self.name}: a parameter takes attr.Param(...), not {attr!r}")
        attr = copy.copy(attr) if attr else Param()
        name = attr.name or f"_{self.full_name}.w{index}"
        weight = Weight(name, tuple(dims), tuple(shape or dims), attr, is_statistic)
        self.weights.append(weight)
        return weight

    def bias_weight(
        self, attr: Bias, dims: Sequence[int], shape: Sequence[int] | None = None
    ) -> Weight | None:
        """Declare a bias, which starts at zero for `True`, unless `attr` is false."""
        if not attr:
            return None
        zeros = Param(initial_mean=0.0, initial_std=0.0)
        if isinstance(attr, Param):
            attr = replace(attr, sparse_update=False)  # A bias has no rows to skip.
        return self.weight("bias", dims, zeros if attr is True else attr, shape)

    def define(self, lower: Lower, extra: Extra | None = None, bias: Bias = None) -> Self:
        """Finish the layer. The bias, the activation and `extra` follow what `lower` computes."""
        if not isinstance(extra, Extra | None):
            raise TypeError(f"{self.name}: layer_attr takes attr.Extra(...), not {extra!r}")
        if not isinstance(self.activation, Base | None):
            raise TypeError(f"{self.name}: act takes an object such as activation.Relu()")
        if extra and (extra.drop_rate or extra.error_clipping_threshold):
            self._take(extra)
        self.lower, self.order = lower, next(_order)
        self.bias = self.bias_weight(bias, [1, self.size], [self.size]) or self.bias
        (self.step.layers_by_name if self.step else layers_by_name)[self.name] = self
        return self

    def _take(self, extra: Extra) -> None:
        if self.layer_type in _APPLY_EXTRA:
            self.extra, extra.is_applied = extra, True
        elif not extra.is_applied:
            setting = "drop_rate" if extra.drop_rate else "error_clipping_threshold"
            raise Unsupported(
                f"{self.name}: {self.layer_type} does not apply {setting}. Put an addto after it"
            )

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise ValueError(f"{self.name}: {message}")

    def require_size(self, other: LayerOutput, size: int) -> None:
        self.require(other.size == size, f"{other.name!r} must have size {size}, not {other.size}")

    def require_sequence(self, other: LayerOutput) -> None:
        self.require(other.level, f"{other.name!r} must be a sequence")

    def __repr__(self) -> str:
        return f"<layer {self.full_name}: {self.layer_type}, size {self.size}>"

    def __add__(self, other: Any) -> LayerOutput:
        return ARITHMETIC["add"](self, other)

    def __mul__(self, other: Any) -> LayerOutput:
        return ARITHMETIC["multiply"](self, other)

    def __neg__(self) -> LayerOutput:
        return self * -1.0

    def __sub__(self, other: Any) -> LayerOutput:
        return self + -other

    def __rsub__(self, other: Any) -> LayerOutput:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Layer = LayerOutput
# What `+` and `*` build. These are layers themselves, so `op` registers them.
ARITHMETIC: dict[str, Callable[[Layer, Any], Layer]] = {}


def arithmetic_rule(rule: Callable[[Layer, Any], Layer]) -> Callable[[Layer, Any], Layer]:
    ARITHMETIC[rule.__name__] = rule
    return rule


def named(name: str | None, prefix: str) -> str:
    """The given name, or else the next automatic one."""
    if name is not None:
        return name
    name_counts[prefix] += 1
    return f"__{prefix}_{name_counts[prefix] - 1}__"


def new_layer(
    prefix: str, name: str | None, parents: Any, size: Any = None, act: Base | None = None
) -> Layer:
    """Start a layer, by default as wide as its first input. `define` finishes it."""
    layer = Layer(named(name, prefix), prefix.removesuffix("_layer"), parents, act)
    layer.size = whole(layer.parents[0].size if size is None else size, f"the size of {layer.name}")
    return layer


def whole(number: Any, what: str) -> int:
    """A positive integer. Python 2 programs divide with `/`, so 4.0 will do."""
    if number != int(number) or number < 1:
        raise ValueError(f"{what} must be a positive integer, not {number!r}")
    return int(number)


def layers_in(given: Any, user: str) -> list[Layer]:
    """One layer, several or none, as a list."""
    layers = as_list(given)
    for each in layers:
        if not isinstance(each, LayerOutput):
            raise TypeError(f"{user} takes layers, not {type(each).__name__}")
    return layers


def unless_refused(bias: Bias) -> Bias:
    """The `bias_attr` of a layer that has a bias by default."""
    return True if bias is None else bias


def ancestors(
    layers: Iterable[Layer], inputs_of: Callable[[Layer], Iterable[Layer]] = lambda x: x.parents
) -> list[Layer]:
    """The layers and all that they depend on, in the order that they were made."""
    found, waiting = set(), list(layers)
    while waiting:
        if (layer := waiting.pop()) not in found:
            found.add(layer)
            waiting.extend(inputs_of(layer))
    return sorted(found, key=lambda layer: layer.order)
