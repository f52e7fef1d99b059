"""Moves a slice up through the operators that treat each place along its axis alone.

A classifier that reads only a text's first token thus skips most of a transformer's last layer.
"""

from collections import defaultdict
from typing import NamedTuple

from refluid.compiler.broadcasting import broadcasts_like_numpy
from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag
from refluid.core.shapes import product, same_size
from refluid.ops.tensor.slicing import slice_

_END = 2**31 - 1
_ELEMENTWISE = ("elementwise_add", "elementwise_mul", "elementwise_sub")


class _Window(NamedTuple):
    axis: int
    start: int
    end: int


# For each input slot that is sliced when the output is, the axis.
_Axes = dict[str, int]
# From one symbol to another, by their ids.
_Origins = dict[int, int]


def skip_unread_rows(graph: Graph) -> None:
    if any(node.op is slice_ for node in graph.walk()):
        narrowed = _find_windows(graph)
        # A slice costs a copy, which only a smaller matmul repays.
        if any(node.type == "fc" for node in narrowed):
            graph.nodes[:] = _narrow(graph.nodes, narrowed)


def _window_of(node: Node) -> _Window | None:
    if node.op is not slice_ or any(node.inputs[1:]) or not node["Input"].spec.rank:
        return None
    attrs, rank = node.attrs, node["Input"].spec.rank
    if not len(attrs["axes"]) == len(attrs["starts"]) == len(attrs["ends"]) == 1:
        return None
    (axis,), (start,), (end,) = attrs["axes"], attrs["starts"], attrs["ends"]
    # The first axis may hold sequences.
    if not 0 < axis < rank or -1 in attrs["infer_flags"]:
        return None
    return _Window(axis, start, end or _END if axis in attrs["decrease_axis"] else end)


def _find_windows(graph: Graph) -> dict[Node, tuple[_Window, _Axes]]:
    """The nodes whose readers all want the same window."""
    uses, origins, narrowed = graph.use_counts(), _origins(graph), {}
    wanted: dict[Value, list[_Window]] = defaultdict(list)
    for node in reversed(graph.nodes):
        is_single = len(node.outputs) == 1 and isinstance(node.output, Value)
        windows = wanted.get(node.output, []) if is_single else []
        if window := _window_of(node):
            wanted[node["Input"]].append(window)
            continue
        agree = len(set(windows)) == 1 and len(windows) == uses[node.output]
        if agree and (axes := _input_axes(node, windows[0], origins)):
            narrowed[node] = windows[0], axes
            for slot, axis in axes.items():
                wanted[node[slot]].append(windows[0]._replace(axis=axis))
    return narrowed


def _origins(graph: Graph) -> _Origins:
    """Broadcasting a mask from another feed renames an unknown length. This finds its origin."""
    origins: _Origins = {}
    for node in graph.nodes:
        if node.type == "attention" or node.type in _ELEMENTWISE:
            given = [node["Q"]] if node.type == "attention" else node.inputs
            shapes = (value.spec.shape[::-1] for value in (node.output, *given))
            for size, *sizes in zip(*shapes):
                sources = {origins.get(id(each), id(each)) for each in sizes}
                if size < 0 and len(sources) == 1:
                    origins.setdefault(id(size), sources.pop())
    return origins


def _input_axes(node: Node, window: _Window, origins: _Origins) -> _Axes | None:
    """None if a place along the axis depends on others."""
    axis, out, attrs = window.axis, node.output.spec, node.attrs
    if node.body or not all(value.spec.rank for value in node.reads()):
        return None
    match node.type:
        case "fc" if axis < out.rank - 1:
            return {"Input": axis}
        case "layer_norm" if axis < attrs["begin_norm_axis"]:
            return {"X": axis}
        case "transpose" | "transpose2" if attrs["axis"][axis] > 0:
            return {"X": attrs["axis"][axis]}
        case "reshape" | "reshape2" if not any(node.inputs[1:]) and _keeps_axis(node, axis):
            return {"X": axis}
        case name if name in _ELEMENTWISE and broadcasts_like_numpy(node):
            return _broadcast_axes(node, window, origins, "X", "Y")
        case "attention" if axis == out.rank - 2 and not node["Mask"]:
            return _broadcast_axes(node, window, origins, "Q", "Bias")
    return {node.op.inputs[0].name: axis} if Tag.POINTWISE in node.op.tags else None


def _keeps_axis(reshape: Node, axis: int) -> bool:
    before, after = reshape["X"].spec.shape, reshape.output.spec.shape
    if len(before) <= axis or not all(map(same_size, before[1 : axis + 1], after[1:])):
        return False
    trailing = product(before[axis + 1 :]), product(after[axis + 1 :])
    return same_size(before[0], after[0]) or same_size(*trailing)


def _broadcast_axes(node: Node, window: _Window, origins: _Origins, *slots: str) -> _Axes | None:
    out, axes = node.output.spec, {}
    for slot in filter(node.__getitem__, slots):
        shape = node[slot].spec.shape
        axis = window.axis - out.rank + len(shape)
        if axis < 0 or shape[axis] == 1:
            continue
        sizes = shape[axis], out.shape[window.axis]
        fits = slot == "Bias" or len({origins.get(id(size), id(size)) for size in sizes}) == 1
        # Whether or not an input is broadcast, it has a first and a last place.
        is_end = fits and window[1:] in ((0, 1), (-1, _END))
        if not axis or not (is_end or same_size(*sizes)):
            return None
        axes[slot] = axis
    return axes


def _narrow(nodes: list[Node], narrowed: dict[Node, tuple[_Window, _Axes]]) -> list[Node]:
    parts: dict[tuple[Value, _Window], Value] = {}

    def part(value: Value, window: _Window) -> Value:
        if (value, window) not in parts:
            axis, start, end = window
            parts[value, window] = bind(slice_, value, axes=[axis], starts=[start], ends=[end])
        return parts[value, window]

    rewritten: list[Node] = []
    for node in nodes:
        if node in narrowed:
            window, axes = narrowed[node]
            with building(rewritten, node.source):
                changes: dict[str, object] = {
                    s: part(node[s], window._replace(axis=a)) for s, a in axes.items()
                }
                if "shape" in node.attrs:
                    sizes = enumerate(node.attrs["shape"])
                    changes["shape"] = [0 if axis == window.axis else size for axis, size in sizes]
                parts[node.output, window] = node.replace(**changes)
        elif (taken := _window_of(node)) and (node["Input"], taken) in parts:
            inputs, attrs = (
                [parts[node["Input"], taken]],
                node.attrs | {"starts": [0], "ends": [_END]},
            )
            rewritten.append(make_node(slice_, inputs, node.outputs, node.source, **attrs))
        else:
            rewritten.append(node)
    return rewritten
