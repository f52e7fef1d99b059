"""Writes ONNX nodes through tensors that stand for values, so that converters read as formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

if TYPE_CHECKING:
    from refluid.export.onnx.sequences import OnnxLevel

# As the end of a slice, it means the end of the axis.
END = 2**63 - 1
_RESULT_TYPES: dict[str, DTypeLike] = {
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "SequenceLength", "Shape"), np.int64),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), np.bool_),
}
_SEQUENCE_OPS = ("SequenceConstruct", "SequenceErase", "SequenceInsert", "SplitToSequence")


class Builder:
    """The nodes and constants of one ONNX graph."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._names: set[str] = set()

    def unique(self, name: str) -> str:
        """Claim a name, or one like it if it is taken."""
        while name in self._names or not name:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def symbol(self, name: str, dtype: DTypeLike) -> OnnxValue:
        return OnnxValue(self, self.unique(name), np.dtype(dtype))

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, name: str = "c"
    ) -> OnnxValue:
        array = np.asarray(value, dtype)
        symbol = OnnxValue(self, self.unique(name), array.dtype, array.shape)
        self.constants[symbol.name] = array
        return symbol

    def integers(self, *parts: OnnxValue | int) -> OnnxValue:
        """Numbers and int64 vectors as one vector, such as a shape."""
        if not any(isinstance(part, OnnxValue) for part in parts):
            return self.constant(np.array(parts, np.int64))
        first, *rest = (p if isinstance(p, OnnxValue) else self.integers(p) for p in parts)
        return first.op("Concat", *rest, axis=0) if rest else first

    def full(self, shape: OnnxValue, value: float, dtype: DTypeLike) -> OnnxValue:
        return self.constant(value, dtype).op("Expand", shape)

    def node(
        self,
        kind: str,
        inputs: Sequence[OnnxValue | None],
        dtypes: Iterable[DTypeLike],
        **attrs: Any,
    ) -> list[OnnxValue]:
        """Append a node, with an output of each type."""
        outputs = [self.symbol(kind.lower(), dtype) for dtype in dtypes]
        names = [each.name if each else "" for each in inputs]
        # ONNX Runtime crashes on some nodes whose last input is listed as absent.
        while names and not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(kind, names, [each.name for each in outputs], **attrs))
        return outputs

    def empty_list(self, dtype: DTypeLike) -> OnnxValue:
        return replace(
            self.node("SequenceEmpty", [], [dtype], dtype=_onnx_dtype(dtype))[0], is_list=True
        )

    @contextmanager
    def writing_to(self, nodes: list[NodeProto]) -> Iterator[None]:
        """Append to the nodes of another graph, inside or around this one."""
        outer, self.nodes = self.nodes, nodes
        try:
            yield
        finally:
            self.nodes = outer

    def _like(self, model: OnnxValue) -> OnnxValue:
        return replace(self.symbol("carried", model.dtype), is_list=model.is_list)

    def _body(
        self, build: Callable[..., Sequence[OnnxValue]], inputs: Sequence[OnnxValue] = ()
    ) -> tuple[GraphProto, list[OnnxValue]]:
        """An inner graph of what `build` makes of inputs like these, and its outputs."""
        given = list(map(self._like, inputs))
        with self.writing_to([]):
            results = [replace(x.op("Identity"), is_list=x.is_list) for x in build(*given)]
            body = helper.make_graph(self.nodes, "body", _declared(given), _declared(results))
        return body, results

    def _control(
        self, kind: str, inputs: Sequence[OnnxValue | None], like: Sequence[OnnxValue], **attrs: Any
    ) -> list[OnnxValue]:
        outputs = self.node(kind, inputs, [each.dtype for each in like], **attrs)
        return [replace(out, is_list=each.is_list) for out, each in zip(outputs, like)]

    def scan(
        self, step: Callable[..., list[OnnxValue]], steps: OnnxValue, states: Sequence[OnnxValue]
    ) -> list[OnnxValue]:
        """Run `step(item, *states)` along the first axis, and stack each of the states it gives."""
        inputs = [*states, steps]
        body, results = self._body(lambda *given: step(given[-1], *given[:-1]) * 2, inputs)
        return self._control("Scan", inputs, results, body=body, num_scan_inputs=1)[len(states) :]

    def loop(
        self,
        iteration: Callable[..., list[OnnxValue]],
        states: Sequence[OnnxValue],
        condition_index: int,
    ) -> list[OnnxValue]:
        """Replace the states with `iteration(*states)` while `states[condition_index]` holds."""

        def build(_number: OnnxValue, _condition: OnnxValue, *before: OnnxValue) -> list[OnnxValue]:
            after = iteration(*before)
            return [_scalar_bool(after[condition_index]), *after]

        condition = _scalar_bool(states[condition_index])
        body, _ = self._body(build, [self.symbol("iteration", "int64"), condition, *states])
        for scalar in body.input[:2]:
            scalar.type.tensor_type.shape.SetInParent()
        return self._control("Loop", [None, condition, *states], states, body=body)

    def branch(
        self,
        condition: OnnxValue,
        then: Callable[[], Sequence[OnnxValue]],
        otherwise: Callable[[], Sequence[OnnxValue]],
    ) -> list[OnnxValue]:
        (first, results), (second, _) = self._body(then), self._body(otherwise)
        branches = {"then_branch": first, "else_branch": second}
        return self._control("If", [_scalar_bool(condition)], results, **branches)

    def graph(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        """The graph, without what its outputs do not need."""
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        constants = [
            numpy_helper.from_array(array, name)
            for name, array in self.constants.items()
            if name in needed
        ]
        return helper.make_graph(nodes[::-1], "model", inputs, outputs, constants)


@dataclass(frozen=True, eq=False)
class OnnxValue:
    """A tensor in an ONNX graph."""

    builder: Builder
    name: str
    dtype: np.dtype
    # Known for constants and for the program's variables, with -1 for a free size.
    shape: tuple[int, ...] = ()
    lod: tuple[OnnxLevel, ...] = ()
    # Whether it is an ONNX sequence of such tensors.
    is_list: bool = False
    # If it is `rows @ weight + bias`: these three, which a recurrence can take over.
    affine: tuple[OnnxValue, OnnxValue, OnnxValue | None] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> np.ndarray | None:
        """Its value, if it is a constant."""
        return self.builder.constants.get(self.name)

    def declaration(self, shape: Sequence[int | str | None] | None = None) -> ValueInfoProto:
        if self.is_list:
            return helper.make_tensor_sequence_value_info(self.name, _onnx_dtype(self.dtype), shape)
        return helper.make_tensor_value_info(self.name, _onnx_dtype(self.dtype), shape)

    def op(self, kind: str, *others: Any, **attrs: Any) -> OnnxValue:
        """A node with this as its first input. A number takes its type, and a list is int64."""
        inputs = [self, *map(self._operand, others)]
        (out,) = self.builder.node(kind, inputs, [_RESULT_TYPES.get(kind, self.dtype)], **attrs)
        return replace(out, is_list=kind in _SEQUENCE_OPS)

    def _operand(self, given: Any) -> Any:
        if given is None or isinstance(given, OnnxValue):
            return given
        if isinstance(given, list | tuple):
            return self.builder.integers(*given)
        return self.builder.constant(given, self.dtype)

    def __add__(self, other: OnnxValue | ArrayLike) -> OnnxValue:
        return self.op("Add", other)

    def __sub__(self, other: OnnxValue | ArrayLike) -> OnnxValue:
        return self.op("Sub", other)

    def __mul__(self, other: OnnxValue | ArrayLike) -> OnnxValue:
        return self.op("Mul", other)

    def __truediv__(self, other: OnnxValue | ArrayLike) -> OnnxValue:
        return self.op("Div", other)

    def __matmul__(self, other: OnnxValue) -> OnnxValue:
        return self.op("MatMul", other)

    def __neg__(self) -> OnnxValue:
        return self.op("Neg")

    def __lt__(self, other: OnnxValue | float) -> OnnxValue:
        return self.op("Less", other)

    def __gt__(self, other: OnnxValue | float) -> OnnxValue:
        return self.op("Greater", other)

    def where(self, condition: OnnxValue, otherwise: OnnxValue | float) -> OnnxValue:
        inputs = [condition, self, self._operand(otherwise)]
        return self.builder.node("Where", inputs, [self.dtype])[0]

    def cast(self, dtype: DTypeLike) -> OnnxValue:
        if self.dtype == dtype:
            return self
        return self.builder.node("Cast", [self], [dtype], to=_onnx_dtype(dtype))[0]

    def sizes(self, start: int = 0, end: int | None = None) -> OnnxValue:
        """A part of its shape at run time."""
        return self.op("Shape", start=start, end=end)

    def reshape(self, *sizes: OnnxValue | int) -> OnnxValue:
        return self.op("Reshape", sizes, allowzero=1)

    def unsqueeze(self, *axes: int) -> OnnxValue:
        return self.op("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> OnnxValue:
        return self.op("Squeeze", axes) if axes else self

    def permute(self, *axes: int) -> OnnxValue:
        return self.op("Transpose", perm=axes)

    def part(self, axis: int, start: OnnxValue | int, end: OnnxValue | int = END) -> OnnxValue:
        return self.op("Slice", [start], [end], [axis])

    def flip(self, axis: int) -> OnnxValue:
        return self.op("Slice", [-1], [-END], [axis], [-1])

    def take(self, indices: OnnxValue, axis: int = 0) -> OnnxValue:
        return self.op("Gather", indices, axis=axis)

    def chunks(self, count: int, axis: int) -> list[OnnxValue]:
        dtypes = [self.dtype] * count
        return self.builder.node("Split", [self], dtypes, axis=axis, num_outputs=count)

    def reduce(self, kind: str, *axes: int, keep: bool = False) -> OnnxValue:
        return self.op(f"Reduce{kind}", axes, keepdims=int(keep))

    def arange(self) -> OnnxValue:
        """The numbers from 0 to just under this one, which is a vector of one item."""
        return self.builder.constant(0, self.dtype).op("Range", self.squeeze(0), 1)


def _onnx_dtype(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(symbols: Iterable[OnnxValue]) -> list[ValueInfoProto]:
    return [symbol.declaration() for symbol in symbols]


def _scalar_bool(condition: OnnxValue) -> OnnxValue:
    return condition.cast(bool).reshape()


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
