"""Joins the lookups and poolings whose results are concatenated or added, as in a click model."""

from collections import Counter
from itertools import groupby
from math import prod
from typing import Any

from refluid.compiler.builder import building
from refluid.compiler.graph import Graph, Node, Value
from refluid.compiler.passes.tables import MOST_SEPARATE_LOOKUPS
from refluid.compiler.pattern import Match, Matcher, Op
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops import lookup
from refluid.ops.math.basic import sum_
from refluid.ops.nn.embedding_bags import Bag, embedding_bags
from refluid.ops.tensor.joining import concat, stack


def _after_the_rows(axes: Any) -> bool:
    return min(axes, default=0) > 0


_LOOKUP = Op("lookup_table", skip_minus_one=False).named("lookup") | Op("lookup_table_v2").named(
    "lookup"
)
_POOL = Op("sequence_pool", X=_LOOKUP, pooltype=("SUM", "AVERAGE", "SQRT").__contains__)
_BAG = _POOL.named("pool") | _LOOKUP
_SLOT = (
    _BAG
    | Op("reshape2", X=_BAG, Shape=None, ShapeTensor=None, shape=lambda s: [*s[:1]] in ([0], [-1]))
    | Op("squeeze2", X=_BAG, axes=_after_the_rows)
    | Op("unsqueeze2", X=_BAG, axes=_after_the_rows)
)


def fuse_embedding_bags(graph: Graph) -> None:
    """Each call makes a gradient for its tables, so loops are left to `share_tables`."""
    roots = dict.fromkeys(node for node in graph.nodes if node.op in (concat, stack, sum_))
    joins = Counter(part for root in roots for part in root["X"])
    matcher, nodes = Matcher(graph), []
    for node in graph.nodes:
        fused = _fused(node, matcher, joins) if node in roots else None
        for each in fused or [node]:
            if each.updates:
                matcher.writers.clear()
            matcher.writers.update(dict.fromkeys(each.results(), each))
            nodes.append(each)
    graph.nodes[:] = nodes


def _fused(root: Node, matcher: Matcher, joins: Counter[Value]) -> list[Node] | None:
    """A part that several nodes join, as in a factorization machine, is looked up for each."""
    parts, shape = root["X"], root.output.spec.shape
    if min(shape[1:], default=0) < 1 or any(root.inputs[1:]):
        return None
    axis = root.attrs.get("axis", 1) % len(shape)
    if not axis or prod(shape[1:axis]) != 1:
        return None
    slots = [
        _slot(part, root.output, matcher) if matcher.uses[part] == joins[part] else None
        for part in parts
    ]
    here = Counter(slot["lookup"]["W"] for slot in slots if slot)
    if any(matcher.uses[table] > MOST_SEPARATE_LOOKUPS * count for table, count in here.items()):
        return None
    with building([], root.source) as nodes:
        if root.op is concat and not all(slots):
            joined = _with_runs_fused(parts, slots, shape, axis)
            if nodes:
                bind(concat, joined, out={"Out": root.output}, **root.attrs)
        elif not (all(slots) and parts[1:]):
            return None
        elif root.op is not sum_:
            _bind_bags(slots, shape[1:], root.output)
        elif all(part.spec.shape[1:] == shape[1:] for part in parts):
            terms = _bind_bags(slots, (len(parts), *shape[1:]))
            bind(lookup("reduce_sum"), terms, dim=[1], out={"Out": root.output})
    return nodes


def _with_runs_fused(
    parts: list[Value], slots: list[Match | None], shape: tuple[int, ...], axis: int
) -> list[Value]:
    joined: list[Value] = []
    for fits, group in groupby(zip(parts, slots), lambda pair: bool(pair[1])):
        values, matches = zip(*group)
        if fits and values[1:]:
            size = sum(value.spec.shape[axis] for value in values)
            values = (_bind_bags(matches, (*shape[1:axis], size, *shape[axis + 1 :])),)
        joined += values
    return joined


def _slot(part: Value, whole: Value, matcher: Matcher) -> Match | None:
    """The match, if the part has one row of a table for each id or for each sequence of ids."""
    writer = matcher.writers.get(part)
    match = next(_SLOT.matches_root(writer, matcher, {}), None) if writer else None
    if not match:
        return None
    table, ids = (value.spec for value in match["lookup"].inputs)
    one_a_row = (
        ids.rank and set(ids.shape[1:]) <= {1} and ids.dtype in (VarType.INT32, VarType.INT64)
    )
    if not (one_a_row and table.rank == 2 and table.dtype is whole.spec.dtype):
        return None
    known = table.dtype.is_floating and min(part.spec.shape[1:], default=0) > 0
    return match if known and prod(part.spec.shape[1:]) == table.shape[1] else None


def _bind_bags(slots: Any, row_shape: tuple[int, ...], out: Value | None = None) -> Value:
    lookups: list[Node] = [slot["lookup"] for slot in slots]
    tables = {table: at for at, table in enumerate(dict.fromkeys(each["W"] for each in lookups))}
    dense = {each["W"] for each in lookups if not each.attrs["is_sparse"]}
    bags = tuple(
        Bag(
            tables[each["W"]],
            each.attrs["padding_idx"],
            pool and pool.attrs["pooltype"],
            pool.attrs["pad_value"] if pool else 0.0,
            each.source,
            pool and pool.source,
        )
        for each, pool in zip(lookups, (slot.get("pool") for slot in slots))
    )
    return bind(
        embedding_bags,
        list(tables),
        [each["Ids"] for each in lookups],
        out={"Out": out} if out else None,
        bags=bags,
        sparse=tuple(table not in dense for table in tables),
        row_shape=row_shape,
    )
