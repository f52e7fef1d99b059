"""Types a graph from its real feeds and weights. A program's declared shapes are only hints.

A size is a number only if it is sure, and otherwise a symbol. A shape of `()` has an unknown rank.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from refluid.compiler.graph import Carry, Graph, Node, specs_of, values_in
from refluid.core.primitive import Primitive, Tag
from refluid.core.shapes import join, same_size
from refluid.core.signatures import Slot
from refluid.core.values import Ragged, spec_of
from refluid.errors import EnforceNotMet
from refluid.ir import SymInt, VarSpec, VarType
from refluid.ops.autodiff.tape import backward

_SHAPED = (VarType.LOD_TENSOR, VarType.SELECTED_ROWS, VarType.LOD_TENSOR_ARRAY)


def input_type(declared: VarSpec, value: Any, trust_sizes: bool) -> VarSpec:
    """The type to compile for. A size that was not foreseen stays fixed only if it is trusted."""
    actual = spec_of(value, declared)
    foreseen = declared.shape if declared.rank == actual.rank else [None] * actual.rank
    sizes = [
        int(size) if hint != -1 and (trust_sizes or (hint is not None and size == hint)) else -1
        for hint, size in zip(foreseen, actual.shape)
    ]
    return actual.with_shape(*sizes)


def infer_types(graph: Graph) -> None:
    """Type each value from the types of the feeds and the state.

    A node whose shape rule fails gets a check of its real inputs, which refuses if it ever runs.
    """
    for value in (*graph.feeds.values(), *graph.state.values(), *graph.unset):
        value.spec = with_symbols(value.spec)
    doubtful: set[Node] = set()
    _infer_region(graph.nodes, doubtful)
    for region in graph.regions() if doubtful else ():
        region[:] = [
            each
            for node in region
            for each in ([_check(node), node] if node in doubtful else [node])
        ]


def _infer_region(nodes: Iterable[Node], doubtful: set[Node]) -> None:
    for node in nodes:
        if node.body:
            _infer_body(node.body.nodes, node.carries, node.body.repeats, doubtful)
        elif not infer_node(node):
            doubtful.add(node)


def _infer_body(
    nodes: list[Node], carries: Sequence[Carry], repeats: bool, doubtful: set[Node]
) -> None:
    for carry in carries:
        carry.inside.spec = carry.initial.spec
    _infer_region(nodes, doubtful)
    while repeats and any([_widen(carry) for carry in carries]):  # noqa: C419
        _infer_region(nodes, doubtful)
    for carry in carries:
        carry.result.spec = with_symbols(join(carry.initial.spec, carry.final.spec))


def _widen(carry: Carry) -> bool:
    """Let a loop's variable also hold what an iteration leaves in it. False if it already can."""
    initial, inside, final = carry.initial.spec, carry.inside.spec, carry.final.spec
    wider = join(inside, final)
    if wider.rank == inside.rank:
        # A size that is no longer the initial one has a symbol of its own, which stands for any.
        sizes = zip(initial.shape, inside.shape, final.shape)
        changes = [same_size(first, now) and not same_size(now, last) for first, now, last in sizes]
        if inside.kind is VarType.LOD_TENSOR_ARRAY:
            changes = [old != new for old, new in zip(inside.shape, wider.shape)]
        if not any(changes):
            return False
        wider = wider.with_shape(*(-1 if hit else size for hit, size in zip(changes, inside.shape)))
    carry.inside.spec = with_symbols(wider)
    return True


def infer_node(node: Node) -> bool:
    """Type a node's outputs by its shape rule. False if the rule refuses the inputs."""
    if node.op is backward:
        for grad, source in zip(node.outputs[0], node["Sources"]):
            grad.spec = replace(source.spec, kind=grad.spec.kind)
        return True
    op, given = node.op, [value.spec for value in values_in(node.inputs)]
    found: list[Any] = [None] * len(node.outputs)
    known, accepted = all(spec.shape or spec.kind not in _SHAPED for spec in given), True
    try:
        if op.infer:
            found = op.output_specs(specs_of(node), node.attrs)
    except TypeError:
        pass  # Layers refuse more dtypes than the original's operators do.
    except (EnforceNotMet, IndexError, ValueError):
        accepted = not known
    for slot, argument, specs in zip(op.outputs, node.outputs, found):
        values = argument if isinstance(argument, list) else [argument]
        if not isinstance(specs, list) or len(specs) != len(values):
            specs = [None if isinstance(specs, list) else specs] * len(values)
        for value, spec in zip(values, specs):
            if value and (spec is None or not (known or op.internal)):
                value.spec = (spec or value.spec).with_shape()
            elif value:
                value.spec = with_symbols(_without_hints(node, slot, spec))
    return accepted


def _without_hints(node: Node, slot: Slot, spec: VarSpec) -> VarSpec:
    """Like the original's, a rule may guess at sizes that a tensor's values or a LoD decide."""
    op = node.op
    if op.sized_by and any(each.name in op.sized_by for each, _ in node.slot_inputs()):
        return spec.with_shape(*[-1] * spec.rank)
    if spec.shape and op.regroups and op.lod_from.get(slot.name) is None:
        return spec.with_shape(-1, *spec.shape[1:])
    return spec


def with_symbols(spec: VarSpec) -> VarSpec:
    """Name the unknown sizes. Those of an array have no names, since they differ among items."""
    if -1 not in spec.shape:
        return spec
    if spec.kind is VarType.LOD_TENSOR_ARRAY:
        return spec.with_shape(*map(int, spec.shape))
    sizes = (SymInt() if size < 0 and type(size) is not SymInt else size for size in spec.shape)
    return spec.with_shape(*sizes)


def _check(node: Node) -> Node:
    checker = replace(
        node.op,
        name="check_shapes",
        reference=partial(_apply_rule, node.op, specs_of(node), node.attrs),
        outputs=(),
        attributes={},
        takes_device=False,
        infer=None,
        no_grad=frozenset(slot.name for slot in node.op.inputs),
        in_place={},
        tags=frozenset({Tag.EFFECT, Tag.SHAPE_CHECK}),
        kernels=[],
        commands=[],
        internal=True,
    )
    return Node(checker, list(node.inputs), [], {}, node.source)


def _apply_rule(op: Primitive, declared: list[Any], attrs: dict[str, Any], *arguments: Any) -> None:
    def actual(argument: Any, spec: Any) -> Any:
        if isinstance(spec, list):
            return list(map(actual, argument, spec))
        return spec and spec_of(argument.rows if isinstance(argument, Ragged) else argument, spec)

    try:
        op.output_specs(list(map(actual, arguments, declared)), attrs)
    except (IndexError, ValueError) as error:
        if isinstance(error, EnforceNotMet):
            raise
        raise EnforceNotMet("an input has the wrong number of axes") from None
