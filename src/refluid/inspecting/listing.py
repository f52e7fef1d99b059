"""A network as lines of text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from refluid.formats.limits import printable
from refluid.inspecting.summary import ModelSummary, OpSummary, VarSummary
from refluid.ir import VarDesc


def render_text(summary: ModelSummary, weights: Sequence[VarDesc], planned: bool) -> str:
    parameters = [VarSummary(var.name, var.spec) for var in weights]
    numbers = sum(math.prod(max(size, 0) for size in port.spec.shape) for port in parameters)
    counts = Counter(step.type for step in summary.steps).most_common()
    sections = {
        "Inputs": _variables(summary.inputs),
        "Outputs": _variables(summary.outputs),
        f"Parameters ({len(parameters):,}, with {numbers:,} numbers)": _variables(parameters),
        "Computed once from the parameters": _calls(summary.prelude),
        f"{'Plan' if planned else 'Operators'} ({len(summary.steps):,})": _calls(summary.steps),
        "By type": (f"{count:5}  {op_type}" for op_type, count in counts),
    }
    bodies = {title: [f"  {printable(line)}" for line in body] for title, body in sections.items()}
    return "\n\n".join("\n".join([title, *lines]) for title, lines in bodies.items() if lines)


def _variables(ports: Sequence[VarSummary]) -> Iterator[str]:
    width = min(max((len(port.name) for port in ports), default=0), 60)
    return (f"{port.name:{width}}  {port.description}".rstrip() for port in ports)


def _calls(steps: Sequence[OpSummary]) -> Iterator[str]:
    for step in steps:
        reads, writes = (", ".join(p.name for p in side) for side in (step.reads, step.writes))
        result = step.writes[0].description if len(step.writes) == 1 else ""
        call = f"{writes} = {step.type}({reads})" if writes else f"{step.type}({reads})"
        yield f"{'    ' * step.depth}{call}  {result}".rstrip()
