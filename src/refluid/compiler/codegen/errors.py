"""Turns what goes wrong in a plan into a few lines in the user's terms."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import replace

import torch

from refluid.compiler.codegen.python import NODE_AT_LINE, GeneratedCode, generate
from refluid.compiler.graph import Graph, Node, Value
from refluid.core.primitive import Tag
from refluid.core.values import describe
from refluid.errors import EnforceNotMet, FeedError, PartFailed
from refluid.ir import NO_LOD, OpDesc, ProgramDesc
from refluid.ops import REGISTRY

_MOST_INPUTS_SHOWN = 8
_LONGEST_REASON = 600


def operator_label(node: Node) -> str:
    return f"operator {node.source.type if node.source else node.type}"


def built_at(node: Node) -> str:
    return f"\n  built at {node.source.origin}" if node.source and node.source.origin else ""


def explained(error: Exception, generated: GeneratedCode) -> Exception:
    """The error with the operator that raised it, its inputs and the line that built it."""
    frames = traceback.walk_tb(error.__traceback__)
    in_plan = (found for found in frames if found[0].f_code in generated.code.co_consts)
    frame, line = next(in_plan, (None, 0))
    node = generated.node_at_line.get(line)
    # What a user's own reader or function raises reaches them as it is.
    if (
        frame is None
        or node is None
        or Tag.CALL in node.op.tags
        or (Tag.EFFECT in node.op.tags and not isinstance(error, EnforceNotMet))
    ):
        return error
    if node.origin:
        given = (generated.locals.get(value, ("", "")) for value in node.reads())
        values = [
            (frame.f_locals.get(data), frame.f_locals.get(lod, NO_LOD)) for data, lod in given
        ]
        unfused = generate([node.origin.reads], node.origin.nodes, [], torch.device("cpu"))
        try:
            unfused.function()(values)
        except Exception as again:
            return explained(again, unfused)
    if isinstance(error, PartFailed):
        node, error = _part(node, error), EnforceNotMet(error)
    reason = str(error).strip()[:_LONGEST_REASON].partition("\n")[0] or type(error).__name__
    inputs = []
    for slot, value in list(node.slot_inputs())[:_MOST_INPUTS_SHOWN]:
        data, lod = generated.locals.get(value, ("", ""))
        actual = frame.f_locals.get(data)
        if actual is None and not slot.many:
            reason = f"{value.name!r} has no value: the branch or loop that writes it did not run"
        inputs.append(
            f"\n  {slot.name} = {value.name}: {describe(actual, frame.f_locals.get(lod, NO_LOD))}"
        )
    kind = type(error) if isinstance(error, EnforceNotMet) else EnforceNotMet
    return kind(f"{operator_label(node)}: {reason}{''.join(inputs)}{built_at(node)}")


def _part(node: Node, error: PartFailed) -> Node:
    inputs = [
        [given[error.positions[slot.name]]] if slot.name in error.positions else None
        for slot, given in zip(node.op.inputs, node.inputs)
    ]
    return Node(node.op, inputs, [], {}, error.source)


def error_context(source: OpDesc | None) -> Callable[[EnforceNotMet], Exception]:
    """What adds the operator that is running now, and its line, to an error that shows later."""
    frames = traceback.walk_stack(sys._getframe())
    nodes = (f.f_globals[NODE_AT_LINE][line] for f, line in frames if NODE_AT_LINE in f.f_globals)
    node = replace(next(nodes), source=source) if source else next(nodes)
    return lambda error: type(error)(f"{operator_label(node)}: {error}{built_at(node)}")


def refuse_unset_reads(graph: Graph, program: ProgramDesc) -> None:
    """Raise if the run needs a variable that was not fed and that nothing writes."""
    for value in graph.fetches:
        if value in graph.unset:
            raise FeedError(f"cannot fetch {value.name!r}: {_why_unset(value, graph, program)}")
    for node in graph.walk():
        for slot, value in node.slot_inputs():
            if value in graph.unset and not slot.previous:
                why = _why_unset(value, graph, program)
                raise FeedError(
                    f"{operator_label(node)} needs {value.name!r}: {why}{built_at(node)}"
                )


def _why_unset(value: Value, graph: Graph, program: ProgramDesc) -> str:
    for _, op in program.walk():
        scratch = REGISTRY[op.type].scratch if op.type in REGISTRY else ()
        if any(value.name in op.outputs.get(slot, ()) for slot in scratch):
            return f"it is working space of the original's {op.type}, which refluid does not fill."
    fed = ", ".join(list(graph.feeds)[:_MOST_INPUTS_SHOWN]) or "nothing"
    return f"it was not fed, and no earlier operator writes it. The feed has: {fed}."
