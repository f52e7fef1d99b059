"""Patterns that name what they match, and the driver that applies rewrites with them."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from refluid.compiler.builder import building
from refluid.compiler.graph import Argument, Graph, Node, Value
from refluid.core.primitive import Function, Primitive, Tag
from refluid.ir.caching import cached_property

# The nodes and values that a pattern has named.
Match = dict[str, Any]


class Matcher:
    """Knows which node gives each value, as far as a pattern may look."""

    def __init__(self, graph: Graph, exclusive: bool = True) -> None:
        """With `exclusive`, an operator below the root matches only if nothing else needs it."""
        self._graph, self._exclusive = graph, exclusive
        self.writers: dict[Value, Node] = {}

    @cached_property
    def uses(self) -> Counter[Value]:
        return self._graph.use_counts()

    @cached_property
    def constant_state(self) -> set[Value]:
        return self._graph.constant_state()

    @cached_property
    def _results(self) -> Counter[Value]:
        return Counter(self._graph.results())

    def can_absorb(self, node: Node, value: Value, keeps_outputs: bool) -> bool:
        if not self._exclusive:
            return True
        # A node that moves takes its other outputs along, so no node may be waiting for them.
        allowed = self._results if keeps_outputs else Counter()
        others = (self.uses[each] - allowed[each] for each in node.results() if each is not value)
        return node.output is value and self.uses[value] == 1 and not any(others)

    def first(self, pattern: "Pattern", argument: Argument, **known: Any) -> Match | None:
        """The first match in which the `known` names mean these things."""
        return next(pattern.matches(argument, self, known), None)


class Pattern:
    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        """Each way in which what fills a slot fits, added to what was `found` so far."""
        raise NotImplementedError

    def matches_root(self, node: Node, matcher: Matcher, found: Match) -> Iterator[Match]:
        raise NotImplementedError

    def takes(self, op: Primitive) -> bool:
        """Whether a node of this operator may be its root."""
        raise NotImplementedError

    def __or__(self, other: "Pattern | None") -> "Pattern":
        return _Either(self, _as_pattern(other))


def _bound(found: Match, name: str | None, item: Any) -> Iterator[Match]:
    """A name that stands twice in a pattern means the same thing both times."""
    if name is None:
        yield found
    elif found.get(name, item) is item:
        yield found | {name: item}


@dataclass
class Var(Pattern):
    """Any value, or one of some rank, or state that the plan never changes."""

    name: str | None = None
    rank: int | None = None
    constant: bool = False

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        if not isinstance(argument, Value) or self.rank not in (None, argument.spec.rank):
            return
        if not self.constant or argument in matcher.constant_state:
            yield from _bound(found, self.name, argument)


class Op(Pattern):
    """The output of an operator with one of these names or tags.

    A keyword is an input slot with its pattern, None for an empty one. Or it is an attribute with
    its value, or with a test of it.
    """

    def __init__(self, *kinds: str | Tag, **parts: Any) -> None:
        self._kinds, self._parts = frozenset(kinds), parts
        self._name: str | None = None
        self._keeps_outputs = False

    def named(self, name: str, keeps_outputs: bool = False) -> Self:
        """With `keeps_outputs`, the plan may return its other outputs, which the rewrite keeps."""
        self._name, self._keeps_outputs = name, keeps_outputs
        return self

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        node = matcher.writers.get(argument) if isinstance(argument, Value) else None
        if node and self.takes(node.op) and matcher.can_absorb(node, argument, self._keeps_outputs):
            yield from self.matches_root(node, matcher, found)

    def takes(self, op: Primitive) -> bool:
        return op.name in self._kinds or not self._kinds.isdisjoint(op.tags)

    def matches_root(self, node: Node, matcher: Matcher, found: Match) -> Iterator[Match]:
        if not self.takes(node.op):
            return iter(())
        fitting = list(_bound(found, self._name, node))
        for key, wanted in self._parts.items():
            if key.removesuffix("_") in node.op.attributes:
                fits = wanted(node.attrs[key]) if callable(wanted) else wanted == node.attrs[key]
                fitting = fitting if fits else []
            else:
                pattern = _as_pattern(wanted)
                fitting = [
                    new for old in fitting for new in pattern.matches(node[key], matcher, old)
                ]
        return iter(fitting)


@dataclass
class Each(Pattern):
    """A slot of many values that all fit. Each name in the pattern stands for a list."""

    item: Pattern

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        items = [match for value in argument if (match := matcher.first(self.item, value))]
        if items and len(items) == len(argument):
            yield found | {name: [match[name] for match in items] for name in items[0]}


class Items(Pattern):
    """A slot of many values, with a pattern for each."""

    def __init__(self, *items: Pattern) -> None:
        self._items = items

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        fitting = [found] if len(argument) == len(self._items) else []
        for item, value in zip(self._items, argument):
            fitting = [new for old in fitting for new in item.matches(value, matcher, old)]
        return iter(fitting)


class _Empty(Pattern):
    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        return iter(() if argument else [found])


@dataclass
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def takes(self, op: Primitive) -> bool:
        return self.first.takes(op) or self.second.takes(op)

    def matches(self, argument: Argument, matcher: Matcher, found: Match) -> Iterator[Match]:
        for each in self.first, self.second:
            yield from each.matches(argument, matcher, found)

    def matches_root(self, node: Node, matcher: Matcher, found: Match) -> Iterator[Match]:
        for each in self.first, self.second:
            yield from each.matches_root(node, matcher, found)


def _as_pattern(given: Pattern | None) -> Pattern:
    return _Empty() if given is None else given


class _Rewrite(NamedTuple):
    pattern: Pattern
    source: str
    rule: Callable[..., Any]
    names: list[str]

    def apply(self, root: Node, matcher: Matcher) -> list[Node] | None:
        """The nodes to stand in the root's place and write its outputs."""
        for match in self.pattern.matches_root(root, matcher, {"root": root}):
            match["uses"], source = matcher.uses, match.get(self.source) or root
            with building([], (source[0] if isinstance(source, list) else source).source) as nodes:
                results = self.rule(*map((match | {"match": match}).get, self.names))
            if results is not None:
                results = results if isinstance(results, tuple) else [results]
                renamed = dict(zip(results, root.outputs))
                last = nodes[-1]
                last.outputs = [v if type(v) is list else renamed.get(v, v) for v in last.outputs]
                return nodes
        return None


class PatternPass:
    """A pass that gives each node to the first of its rewrites that takes it.

    No pattern matches across a body's edge or an update. A rewrite sees the nodes made earlier,
    and those that it absorbed are left as dead code.
    """

    def __init__(self, name: str, exclusive: bool = True) -> None:
        """`exclusive` is as for `Matcher`."""
        self.__name__, self._exclusive = name, exclusive
        self._rewrites: list[_Rewrite] = []

    def rewrites(self, pattern: Pattern, source: str = "root") -> Callable[[Function], Function]:
        """Register a function that takes what the pattern names, by name.

        It may also take the matched node, `root`, each value's number of `uses`, and the whole
        `match`. A name that took no part in the match is None. It binds new operators, and returns
        what the last gives in place of the root's outputs, or None to decline. Their errors are
        reported as `source`'s.
        """

        def register(rule: Function) -> Function:
            names = list(inspect.signature(rule).parameters)
            self._rewrites.append(_Rewrite(pattern, source, rule, names))
            return rule

        return register

    def __call__(self, graph: Graph) -> None:
        ops = {node.op for node in graph.walk()}
        rewrites = {op: [each for each in self._rewrites if each.pattern.takes(op)] for op in ops}
        if not any(rewrites.values()):
            return
        matcher = Matcher(graph, self._exclusive)
        for region in graph.regions():
            matcher.writers.clear()
            rewritten: list[Node] = []
            for node in region:
                made = (rewrite.apply(node, matcher) for rewrite in rewrites[node.op])
                for each in next(filter(None, made), [node]):
                    if each.updates:
                        matcher.writers.clear()
                    matcher.writers.update(dict.fromkeys(each.results(), each))
                    rewritten.append(each)
            region[:] = rewritten
