"""A network as lines of text."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from refluid.formats.limits import printable
from refluid.inspecting.summary import ModelSummary, OpSummary, VarSummary
from refluid.inspecting.weights import WeightFile


def render_text(summary: ModelSummary, parameters: Sequence[VarSummary], planned: bool) -> str:
    counts = Counter(step.type for step in summary.steps).most_common()
    sections = {
        "Inputs": _variables(summary.inputs),
        "Outputs": _variables(summary.outputs),
        _parameters_title(parameters): _variables(parameters),
        "Computed once from the parameters": _calls(summary.prelude),
        f"{'Plan' if planned else 'Operators'} ({len(summary.steps):,})": _calls(summary.steps),
        "By type": (f"{count:5}  {op_type}" for op_type, count in counts),
    }
    return _joined(sections)


def render_weights_text(file: WeightFile) -> str:
    title = _parameters_title(file.parameters)
    return _joined({"Format": [file.format], title: _variables(file.parameters)})


def _parameters_title(parameters: Sequence[VarSummary]) -> str:
    numbers = sum(math.prod(max(size, 0) for size in port.spec.shape) for port in parameters)
    return f"Parameters ({len(parameters):,}, with {numbers:,} numbers)"


def _joined(sections: Mapping[str, Iterable[str]]) -> str:
    bodies = {title: [f"  {printable(line)}" for line in body] for title, body in sections.items()}
    return "\n\n".join("\n".join([title, *lines]) for title, lines in bodies.items() if lines)


def _variables(ports: Sequence[VarSummary]) -> Iterator[str]:
    width = min(max((len(port.name) for port in ports), default=0), 60)
    return (f"{port.name:{width}}  {port.description}".rstrip() for port in ports)


def _calls(steps: Sequence[OpSummary]) -> Iterator[str]:
    for step in steps:
        reads = ", ".join([*(port.name for port in step.reads), *step.settings])
        writes = ", ".join(port.name for port in step.writes)
        result = step.writes[0].description if len(step.writes) == 1 else ""
        call = f"{writes} = {step.type}({reads})" if writes else f"{step.type}({reads})"
        yield f"{'    ' * step.depth}{call}  {result}".rstrip()
