"""Trades time for memory: what lies between two checkpoints is computed again for its gradient."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

from refluid.compiler.codegen.errors import explained
from refluid.compiler.codegen.python import GeneratedCode, generate
from refluid.compiler.graph import Graph, Node, last_uses, make_node
from refluid.core.values import Ragged
from refluid.ops.autodiff.tape import backward, recompute, run_tape


def checkpoint_names(graph: Graph) -> set[str]:
    """The variables that the backward operators keep. Ask before they become `run_tape`."""
    return {
        name for node in graph.walk() if node.op is backward for name in node.attrs["checkpoints"]
    }


def recompute_segments(graph: Graph, checkpoints: Collection[str], device: torch.device) -> None:
    """Make one node of each run of pure nodes that comes before the last checkpoint."""
    tapes = [node for node in graph.walk() if node.op is run_tape]
    # A second derivative needs the references, which autograd's own threads would not choose.
    if not tapes or any(node.attrs["differentiated"] for node in tapes):
        return
    last_use = last_uses(graph.nodes) | dict.fromkeys(graph.results(), len(graph.nodes))
    for start, stop in reversed(list(_segments(graph.nodes, checkpoints))):
        nodes = graph.nodes[start:stop]
        made = [value for node in nodes for value in node.results()]
        inputs = dict.fromkeys(value for node in nodes for value in node.reads())
        for value in made:
            inputs.pop(value, None)
        outputs = [value for value in made if last_use.get(value, 0) >= stop]
        generated = generate([inputs], nodes, outputs, device)
        segment = partial(_run_without_saving, generated, generated.function())
        specs = [value.spec for value in outputs]
        graph.nodes[start:stop] = [
            make_node(recompute, [list(inputs)], [outputs], segment=segment, specs=specs)
        ]


def _segments(nodes: list[Node], checkpoints: Collection[str]) -> Iterator[tuple[int, int]]:
    # Markers of the tape and changes of layout give a variable again, under the same name.
    firsts: dict[str, int] = {}
    for position, node in enumerate(nodes):
        if node.op is run_tape:
            break
        for value in node.results():
            if value.name in checkpoints:
                firsts.setdefault(value.name, position)
    ends, start = set(firsts.values()), 0
    for position, node in enumerate(nodes[: max(ends, default=-1) + 1]):
        repeatable = node.op.pure and not node.body and not node.updates
        if position in ends or not repeatable:
            stop = position + repeatable
            if stop - start > 1:
                yield start, stop
            start = position + 1


def _run_without_saving(
    generated: GeneratedCode, function: Callable[..., list[Ragged]], inputs: list[Ragged]
) -> list[Ragged]:
    try:
        return checkpoint(lambda: function(inputs), use_reentrant=False, preserve_rng_state=False)
    except Exception as error:
        raise explained(error, generated) from None
