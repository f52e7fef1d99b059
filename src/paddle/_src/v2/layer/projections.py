"""`mixed`, and the terms that it sums."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Variable, as_list
from paddle._src.fluid.framework.emit import emit
from paddle._src.v2.activation import Base, Linear
from paddle._src.v2.attr import Extra, Param
from paddle._src.v2.builder import NetworkBuilder, outer_sequences, total
from paddle._src.v2.config_base import Bias, Layer, layers_in, named, whole

__all__ = [
    "context_projection",
    "dotmul_operator",
    "dotmul_projection",
    "full_matrix_projection",
    "identity_projection",
    "mixed",
    "scaling_projection",
    "slice_projection",
    "table_projection",
    "trans_full_matrix_projection",
]

Term = Callable[[NetworkBuilder], Variable]


@dataclass
class Projection:
    """A term of `mixed`, or a part of `concat`. A size of 0 takes that of the layer.

    `bind(layer, index, size)` declares its parameter in the layer, and gives its lowering.
    A convolution has a number of `filters`.
    """

    inputs: list[Layer]
    size: int
    bind: Callable[[Layer, int, int], Term]
    filters: int = 0


def define_projected(
    layer: Layer, terms: Sequence[Projection], lower: Term, extra: Extra | None, bias: Bias
) -> Layer:
    """Finish a layer of projections. After a convolution, it has a bias for each of all filters."""
    if not (bias and terms[0].filters):
        return layer.define(lower, extra, bias)
    count = sum(term.filters for term in terms)
    shares = all(term.filters for term in terms) and not layer.size % count
    layer.require(shares, f"its {layer.size} values cannot share the biases of {count} filters")
    layer.bias = layer.bias_weight(bias, [1, count], [count])
    return layer.define(
        lambda at: layers.reshape(lower(at), [-1, count, layer.size // count]), extra
    )


class MixedLayer(Layer):
    """A layer that takes projections with `+=` until its `with` block ends."""

    def __init__(self, name: str, size: int, act: Base, bias: Bias, extra: Extra | None) -> None:
        super().__init__(name, "mixed", activation=act, size=size)
        self._terms: list[Projection] = []
        self._settings = extra, bias

    def __iadd__(self, other: Any) -> Layer:
        if not isinstance(other, Projection):
            return self + other
        self.require(not hasattr(self, "lower"), "it is finished, and takes no more projections")
        self._terms.append(other)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if not error_type:
            self.finish()

    def finish(self) -> None:
        self.require(self._terms, "it has no projections")
        self.parents = layers_in([x for term in self._terms for x in term.inputs], self.name)
        self.level = max(x.level for x in self.parents)
        sizes = {self.size, *(term.size for term in self._terms)} - {0, None}
        self.require(len(sizes) == 1, f"it needs one size, but has {sorted(sizes) or 'none'}")
        self.size = whole(sizes.pop(), f"the size of {self.name}")
        lowers = [term.bind(self, index, self.size) for index, term in enumerate(self._terms)]
        define_projected(
            self, self._terms, lambda at: total(lower(at) for lower in lowers), *self._settings
        )
        is_linear = self.activation and not self.activation.name
        if len(lowers) > 1 or self.bias or self.extra != Extra() or not is_linear:
            self.matmul = None


def mixed(
    size: int = 0,
    input: Any = None,
    name: str | None = None,
    act: Base | None = None,
    bias_attr: Bias = False,
    layer_attr: Extra | None = None,
) -> MixedLayer:
    """The sum of projections: those in `input`, or those added in `with mixed() as m: m += ...`.

    Args:
        size: The width of the result. With 0, the projections must give it.
        input: A projection or an operator, or a list of them.
        bias_attr: True or a `Param` adds a bias.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> with layer.mixed(size=4) as total:
    ...     total += layer.full_matrix_projection(x)
    ...     total += layer.identity_projection(x, offset=2, size=4)
    >>> total.size
    4
    """
    layer = MixedLayer(named(name, "mixed"), size, act or Linear(), bias_attr, layer_attr)
    if input is not None:
        for term in as_list(input):
            if not isinstance(term, Projection):
                raise TypeError(f"{layer.name} takes projections, not {type(term).__name__}")
            layer.__iadd__(term)
        layer.finish()
    return layer


def _learned(
    input: Layer,
    size: int,
    attr: Param | None,
    dims: Callable[[int], list[int]],
    apply: Callable[[NetworkBuilder, Variable], Variable],
) -> Projection:
    """A projection with one parameter, whose `dims` follow from the size."""

    def bind(layer: Layer, index: int, size: int) -> Term:
        weight = layer.weight(index, dims(size), attr)
        return lambda at: apply(at, at.weight(weight))

    return Projection(layers_in(input, "a projection"), size, bind)


def _fixed(inputs: list[Layer], size: int, term: Term) -> Projection:
    return Projection(layers_in(inputs, "a projection"), size, lambda *_: term)


def full_matrix_projection(
    input: Layer, size: int = 0, param_attr: Param | None = None
) -> Projection:
    """`input @ W`, where W is [input.size, size]. A `size` of 0 takes that of the `mixed`.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> y = layer.mixed(3, layer.full_matrix_projection(x), name="y")
    >>> paddle.parameters.create(y).get_shape("_y.w0")
    (8, 3)
    """
    return _learned(
        input, size, param_attr, lambda size: [input.size, size], lambda at, w: at.times(input, w)
    )


def trans_full_matrix_projection(
    input: Layer, size: int = 0, param_attr: Param | None = None
) -> Projection:
    """`input @ W.T`, where W is [size, input.size]. A `size` of 0 takes that of the `mixed`."""

    def apply(at: NetworkBuilder, matrix: Variable) -> Variable:
        return layers.matmul(at.rows(input), matrix, transpose_y=True)

    return _learned(input, size, param_attr, lambda size: [size, input.size], apply)


def table_projection(input: Layer, size: int = 0, param_attr: Param | None = None) -> Projection:
    """Each integer's row of a table [input.size, size]. A `size` of 0 takes the `mixed`'s."""

    def apply(at: NetworkBuilder, table: Variable) -> Variable:
        return at.lookup(table, at.ids(input))

    return _learned(input, size, param_attr, lambda size: [input.size, size], apply)


def dotmul_projection(input: Layer, param_attr: Param | None = None) -> Projection:
    """Each column times a learned number of its own."""
    return _learned(
        input, input.size, param_attr, lambda size: [1, size], lambda at, w: at.rows(input) * w
    )


def scaling_projection(input: Layer, param_attr: Param | None = None) -> Projection:
    """The input times one learned number."""
    return _learned(
        input, input.size, param_attr, lambda size: [1, 1], lambda at, w: at.rows(input) * w
    )


def identity_projection(
    input: Layer, offset: int | None = None, size: int | None = None
) -> Projection:
    """The input, or `size` of its columns from `offset`. By default they reach to the end."""
    if offset is None:
        return _fixed([input], input.size, lambda at: at.rows(input))
    return slice_projection(input, [(offset, input.size if size is None else offset + size)])


def slice_projection(input: Layer, slices: Sequence[Sequence[int]]) -> Projection:
    """The columns in each of `slices`, side by side. A slice is (start, end), without the end."""
    ranges = [(int(start), int(end)) for start, end in slices]
    for start, end in ranges:
        input.require(0 <= start <= end <= input.size, f"it has no columns {start} to {end}")

    def term(at: NetworkBuilder) -> Variable:
        parts = [layers.slice(at.rows(input), [1], [start], [end]) for start, end in ranges]
        return layers.concat(parts, 1) if len(parts) > 1 else parts[0]

    return _fixed([input], sum(end - start for start, end in ranges), term)


def dotmul_operator(
    a: Layer | None = None, b: Layer | None = None, scale: float = 1, **kwargs: Layer
) -> Projection:
    """`scale * a * b`, value by value. The layers may also be passed as `x` and `y`."""
    first, second = kwargs.pop("x", a), kwargs.pop("y", b)
    if kwargs or not (first and second):
        raise TypeError("dotmul_operator takes the layers a and b, and a scale")
    first.require_size(second, first.size)
    return _fixed([first, second], first.size, lambda at: at.rows(first) * at.rows(second) * scale)


def _padded_unless_told(function: Callable[..., Projection]) -> Callable[..., Projection]:
    """The original's signature said False, but leaving `padding_attr` out meant True."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Projection:
        if len(args) < 4 and kwargs.get("padding_attr") is None:
            kwargs["padding_attr"] = True
        return function(*args, **kwargs)

    return wrapper


@_padded_unless_told
def context_projection(
    input: Layer, context_len: int, context_start: int | None = None, padding_attr: Bias = False
) -> Projection:
    """The `context_len` rows around each row of a sequence, side by side.

    The rows outside the sequence are learned, unless `padding_attr=False` makes them zeros.

    Args:
        context_start: Where the window starts, counted from the row: `-(context_len // 2)` by
            default.
        padding_attr: True if left out, False, or the `Param` of the learned rows.

    >>> rows = layer.data("rows", data_type.dense_vector_sequence(12))
    >>> layer.mixed(input=layer.context_projection(rows, 3)).size
    36
    """
    input.require_sequence(input)
    start = -(context_len // 2) if context_start is None else int(context_start)
    outside = max(-start, 0) + max(start + context_len - 1, 0)
    attr = Param(initial_mean=0.0, initial_std=0.0) if padding_attr is True else padding_attr

    def bind(layer: Layer, index: int, size: int) -> Term:
        padding = layer.weight(index, [outside, input.size], attr) if attr and outside else None

        def times(at: NetworkBuilder, matrix: Variable) -> Variable:
            return emit(
                "sequence_conv",
                X=outer_sequences(at.rows(input)),
                Filter=matrix,
                PaddingData=padding and at.weight(padding),
                paddingTrainable=bool(padding),
                contextStart=start,
                contextLength=context_len,
                contextStride=1,
            )

        # The windows are nearly always multiplied next, and then they are never stored.
        layer.matmul = times if isinstance(layer, MixedLayer) else None
        return lambda at: times(at, layers.diag(layers.assign(np.ones(size, np.float32))))

    return Projection([input], input.size * context_len, bind)
