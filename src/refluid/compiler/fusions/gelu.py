"""Finds GELU however its formula is spelt, and joins it to the matmul before it."""

import math
from collections import defaultdict
from itertools import product
from typing import NamedTuple

from refluid.compiler.graph import Graph, Node, Value, make_node
from refluid.compiler.passes.dead_code import remove_dead_code
from refluid.compiler.pattern import Op, PatternPass
from refluid.core.shapes import same_size
from refluid.ops.autodiff.tape import run_tape
from refluid.ops.math.activations import gelu
from refluid.ops.tensor.creation import constant

# The coefficient of each term, by the powers in it of `x` and of a function of `x`.
_Terms = dict[tuple[int, int], float]

_ROOT = math.sqrt(2 / math.pi)
_ARGUMENTS: dict[str, _Terms] = {
    "erf": {(1, 0): math.sqrt(0.5)},
    "tanh": {(1, 0): _ROOT, (3, 0): _ROOT * 0.044715},
}
_GELU: _Terms = {(1, 0): 0.5, (1, 1): 0.5}
_HIGHEST_POWER = 3


class _Polynomial(NamedTuple):
    terms: _Terms
    x: Value | None = None
    function: str | None = None  # that is applied to its entry in `_ARGUMENTS`


_epilogue = PatternPass("epilogue")


@_epilogue.rewrites(Op("gelu", X=Op("fc", activation_type="").named("layer")), source="layer")
def _fuse_epilogue(root: Node, layer: Node) -> Value:
    return layer.replace(activation_type="gelu_tanh" if root.attrs["approximate"] else "gelu")


def fuse_gelu(graph: Graph) -> None:
    types = {node.type for node in graph.walk()}
    if not types.isdisjoint(_ARGUMENTS):
        for region in graph.regions():
            _replace_formulas(region)
        remove_dead_code(graph)
    # Its gradient needs its input, which an epilogue would not keep.
    if run_tape.name not in types:
        _epilogue(graph)


def _replace_formulas(nodes: list[Node]) -> None:
    known: dict[Value, _Polynomial] = {}
    for position, node in enumerate(nodes):
        if node.updates:
            known.clear()
        elif found := _expand(node, known):
            keeps_lod = found.x and found.x.spec.lod_level == node.output.spec.lod_level
            if found.function and keeps_lod and _is_close(found.terms, _GELU):
                approximate = found.function == "tanh"
                nodes[position] = make_node(
                    gelu, [found.x], node.outputs, node.source, approximate=approximate
                )
            elif all(sum(powers) <= _HIGHEST_POWER for powers in found.terms):
                known[node.output] = found


def _is_close(terms: _Terms, wanted: _Terms) -> bool:
    """Scripts round these constants to six digits or more."""
    given = {powers: number for powers, number in terms.items() if number}
    return given.keys() == wanted.keys() and all(
        math.isclose(given[powers], wanted[powers], rel_tol=5e-6) for powers in wanted
    )


def _expand(node: Node, known: dict[Value, _Polynomial]) -> _Polynomial | None:
    """The node's result as a polynomial, if it is one."""

    def given(slot: str) -> _Polynomial:
        return known.get(node[slot]) or _Polynomial({(1, 0): 1.0}, node[slot])

    attrs, inputs = node.attrs, sum(1 for _ in node.reads())
    match node.type:
        case "fill_constant" | "fill_constant_batch_size_like" if _is_number(node):
            number = constant(attrs["value"], attrs["str_value"], attrs["dtype"])
            return _Polynomial({(0, 0): number}, given("Input").x if inputs else None)
        case "scale" if inputs == 1:
            bias = attrs["bias"] * (1 if attrs["bias_after_scale"] else attrs["scale"])
            return _add(_multiply(given("X"), _number(attrs["scale"])), _number(bias))
        case "square":
            return _multiply(given("X"), given("X"))
        case "pow" if inputs == 1 and attrs["factor"] == 3:
            return _multiply(_multiply(given("X"), given("X")), given("X"))
        case "elementwise_pow" if given("Y").terms == {(0, 0): 3}:
            return _multiply(_multiply(given("X"), given("X")), given("X"))
        case "elementwise_add":
            return _add(given("X"), given("Y"))
        case "elementwise_mul":
            return _multiply(given("X"), given("Y"))
        case "elementwise_div" if given("Y").terms.keys() == {(0, 0)} and given("Y").terms[0, 0]:
            return _multiply(
                given("X"), given("Y")._replace(terms={(0, 0): 1 / given("Y").terms[0, 0]})
            )
        case "erf" | "tanh" if _is_close(given("X").terms, _ARGUMENTS[node.type]):
            return _Polynomial({(0, 1): 1.0}, given("X").x, node.type)
    return None


def _is_number(fill: Node) -> bool:
    """Whether it has one value, or its input's shape, as Python's numbers became before 1.6."""
    shape = fill.output.spec.shape
    if fill.type == "fill_constant":
        return shape == (1,) and not any(fill.inputs)
    like = fill["Input"].spec
    if fill.attrs["input_dim_idx"] or fill.attrs["output_dim_idx"] or like.lod_level:
        return False
    return like.rank == len(shape) and all(map(same_size, like.shape[1:], shape[1:]))


def _number(value: float) -> _Polynomial:
    return _Polynomial({(0, 0): value})


def _combined(a: _Polynomial, b: _Polynomial, terms: _Terms) -> _Polynomial | None:
    if (a.x and b.x and a.x is not b.x) or len({a.function, b.function} - {None}) > 1:
        return None
    return _Polynomial(dict(terms), a.x or b.x, a.function or b.function)


def _add(a: _Polynomial | None, b: _Polynomial) -> _Polynomial | None:
    if a is None:
        return None
    terms = {each: a.terms.get(each, 0) + b.terms.get(each, 0) for each in a.terms | b.terms}
    return _combined(a, b, terms)


def _multiply(a: _Polynomial | None, b: _Polynomial) -> _Polynomial | None:
    if a is None:
        return None
    terms: _Terms = defaultdict(float)
    for ((i, j), left), ((m, n), right) in product(a.terms.items(), b.terms.items()):
        terms[i + m, j + n] += left * right
    return _combined(a, b, terms)
