"""Makes one native launch of each straight run of operators that have `command` rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby

import torch

from refluid.compiler.autodiff.tape import taped_values
from refluid.compiler.codegen.errors import explained
from refluid.compiler.codegen.python import GeneratedCode, generate
from refluid.compiler.graph import Graph, Node, Value, make_node, mapped, opaque, specs_of
from refluid.core.primitive import CommandRule, Tag
from refluid.core.shapes import product
from refluid.core.signatures import apply_rule
from refluid.core.values import Ragged
from refluid.ir import VarType
from refluid.ops.state.command_buffers import (
    Command,
    Segment,
    new_command_buffer,
    run_command_buffer,
)

_Run = dict[Node, CommandRule]
_SHORTEST_STRETCH, _WIDEST_ROWS = 4, 768


def make_command_buffers(graph: Graph) -> None:
    """The operators stay at hand, for the inputs that a recording declines and for every error."""
    if any(Tag.SHAPE_CHECK in node.op.tags for node in graph.walk()):
        return
    taped, frozen, uses = taped_values(graph), _frozen_values(graph), graph.use_counts()
    trains = any(node.updates for node in graph.nodes)
    for region in graph.regions():
        rules = {node: command_rule(node, frozen, taped) for node in region}
        replacements: dict[Node, list[Node]] = defaultdict(list)
        for run in _runs(rules):
            if len(run) > 1 and not all(rule.view for rule in run.values()):
                for part in _parts(run) if trains else [run]:
                    made, call = _as_one(part, frozen, uses)
                    graph.prelude.append(made)
                    replacements.update({node: [] for node in part} | {[*part][-1]: [call]})
        region[:] = [new for node in region for new in replacements.get(node, [node])]


def _frozen_values(graph: Graph) -> set[Value]:
    """What the prelude gives, and the weights that are read beside it.

    Other state, such as a learning rate, may be set before each run, and all would be redone.
    """
    early, constant = {v for node in graph.prelude for v in node.results()}, graph.constant_state()
    weighted = (node for node in graph.walk() if any(_weights(node, early)))
    return early.union(value for node in weighted for value in node.reads() if value in constant)


def _weights(node: Node, early: set[Value]) -> Iterator[bool]:
    return (slot.name in node.op.weights and v in early for slot, v in node.slot_inputs())


def command_rule(node: Node, frozen: set[Value], taped: set[Value]) -> CommandRule | None:
    if not node.op.commands or node.body or not taped.isdisjoint(node.reads()):
        return None
    given = list(node.slot_inputs())
    tensors = [(s, v) for s, v in given if not (v in frozen and v.spec.kind is VarType.RAW)]
    specs = [value.spec for value in (*(value for _, value in tensors), *node.results())]
    if not all(spec.shape and spec.kind is VarType.LOD_TENSOR for spec in specs):
        return None
    for rule in node.op.commands:
        if (
            all(v.spec.dtype is VarType.FP32 or s.name in rule.exempt for s, v in tensors)
            and all(value in frozen or slot.name not in rule.frozen for slot, value in given)
            and (rule.when is None or apply_rule(rule.when, specs_of(node), node.attrs))
        ):
            return rule
    return None


def _runs(rules: dict[Node, CommandRule | None]) -> Iterator[_Run]:
    """Only updates follow an update, so a launch that meets a bad id has changed nothing."""
    run: _Run = {}
    for node, rule in rules.items():
        if run and (not rule or (next(reversed(run)).updates and not node.updates)):
            yield run
            run = {}
        if rule:
            run[node] = rule
    yield run


def _parts(run: _Run) -> list[_Run]:
    """Set apart each long stretch without sequences, which new lengths need not record again.

    What passes between parts is allocated in each run, so a run with wide rows stays whole.
    """
    made = [value.spec for node in run for value in node.results()]
    widths = [product(spec.shape[1:]) for spec in made if spec.lod_level]
    if min(widths, default=0) < 0 or sum(widths) > _WIDEST_ROWS:
        return [run]
    parts: list[_Run] = [{}]
    for varies, nodes in groupby(run, _has_sequences):
        stretch = {node: run[node] for node in nodes}
        if varies or len(stretch) < _SHORTEST_STRETCH:
            parts[-1].update(stretch)
        else:
            parts += stretch, {}
    return [part for part in parts if part]


def _has_sequences(node: Node) -> bool:
    return any(value.spec.lod_level for value in (*node.reads(), *node.results()))


def _as_one(run: _Run, constant: set[Value], uses: Counter[Value]) -> tuple[Node, Node]:
    made = dict.fromkeys(value for node in run for value in node.results())
    reads = Counter(value for node in run for value in node.reads())
    frozen = [value for value in reads if value in constant]
    inputs = [value for value in reads if value not in constant and value not in made]
    outputs = [value for value in made if uses[value] > reads[value]]
    segment = as_segment(run, frozen, inputs, outputs)
    buffer = make_node(new_command_buffer, [frozen], [opaque("commands")], segment=segment)
    specs = [value.spec for value in outputs]
    call = make_node(run_command_buffer, [buffer.output, frozen, inputs], [outputs], specs=specs)
    call.updates = tuple(value for node in run for value in node.updates)
    return buffer, call


def as_segment(
    run: _Run, frozen: list[Value], inputs: list[Value], outputs: list[Value]
) -> Segment:
    values = [*frozen, *inputs, *(value for node in run for value in node.results())]
    number = {value: index for index, value in enumerate(values)}
    overwritten = {value for node in run for value in node.updates}
    # Few segments ever run one by one, so it is written when it is first needed.
    function = cache(partial(as_function, [frozen, inputs], list(run), outputs))

    def numbered(arguments: Sequence[object]) -> list[object]:
        return [mapped(each, number.__getitem__) for each in arguments]

    return Segment(
        [
            Command(n.op, r, numbered(n.inputs), numbered(n.outputs), n.attrs)
            for n, r in run.items()
        ],
        [value.spec for value in values],
        len(frozen) + len(inputs),
        [number[value] for value in outputs],
        [position for position, value in enumerate(inputs) if value in overwritten],
        lambda *groups: function()(*groups),
    )


def as_function(
    parameters: Sequence[Iterable[Value]], nodes: Sequence[Node], results: Sequence[Value]
) -> Callable[..., list[Ragged]]:
    """The nodes one by one on the CPU, as a function that explains its own errors."""
    generated = generate(parameters, nodes, results, torch.device("cpu"))
    return partial(_one_by_one, generated, generated.function())


def _one_by_one(
    generated: GeneratedCode, function: Callable[..., list[Ragged]], *groups: Sequence[Ragged]
) -> list[Ragged]:
    try:
        return function(*groups)
    except Exception as error:
        raise explained(error, generated).with_traceback(None) from None
