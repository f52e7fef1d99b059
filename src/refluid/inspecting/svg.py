"""A network as an SVG picture: a box for each step, with its parameters and its results."""

from pygraphviz import AGraph

from refluid.errors import require
from refluid.formats.dot import label_text
from refluid.formats.limits import shortened
from refluid.inspecting.summary import ModelSummary, OpSummary, VarSummary

MAX_OPS = 10_000
_MAX_LINES, _MAX_NAME_LENGTH = 8, 48
_PORT_FILL, _WEIGHTED_FILL, _PLAIN_FILL = "#d9f2dc", "#dce9fb", "#f4f4f4"
_TEXT_COLOR, _PARAMETER_COLOR = "#222222", "#2456a6"
_ARROW_COLOR, _BODY_COLOR = "#777777", "#d97706"


def render_svg(summary: ModelSummary) -> bytes:
    count = len(summary.steps)
    require(count <= MAX_OPS, f"cannot draw {count:,} operators; the limit is {MAX_OPS:,}")
    require(count or summary.inputs or summary.outputs, "the model has nothing to draw")
    # The limits bound the time that the layout of a large network takes.
    graph = AGraph(name="model", directed=True, ranksep=0.35, nslimit=4, mclimit=0.5)
    graph.node_attr.update(shape="box", style="filled,rounded", fontname="Courier", fontsize=11)
    graph.edge_attr.update(color=_ARROW_COLOR, arrowsize=0.7)
    writers: dict[str, int] = {}

    def add(step: OpSummary, fill: str) -> None:
        # Nodes are numbered, so that a name from the model is only ever in a label.
        node = len(graph)
        weights = [var for var in step.reads if var.stored and var.name not in writers]
        border = {"color": _BODY_COLOR, "penwidth": 2} if step.depth else {"color": _ARROW_COLOR}
        fill = _WEIGHTED_FILL if weights else fill
        graph.add_node(node, label=_label(step, weights), fillcolor=fill, **border)
        graph.add_edges_from((writers[v.name], node) for v in step.reads if v.name in writers)
        writers.update((var.name, node) for var in step.writes)

    for var in summary.inputs:
        add(OpSummary("input", [], [var]), _PORT_FILL)
    for step in summary.steps:
        add(step, _PLAIN_FILL)
    for var in summary.outputs:
        add(OpSummary("output", [var], [var]), _PORT_FILL)
    return graph.draw(format="svg", prog="dot")


def _label(step: OpSummary, weights: list[VarSummary]) -> str:
    lines = [
        f"<b>{label_text(shortened(step.type, _MAX_NAME_LENGTH))}</b>",
        *_lines([shortened(each, _MAX_NAME_LENGTH) for each in step.settings], _ARROW_COLOR),
        *_lines(_variables(weights), _PARAMETER_COLOR),
        *_lines(_variables(step.writes), _TEXT_COLOR),
    ]
    return "<" + "".join(f'{line}<br align="left"/>' for line in lines) + ">"


def _variables(variables: list[VarSummary]) -> list[str]:
    return [f"{shortened(var.name, _MAX_NAME_LENGTH)} {var.description}" for var in variables]


def _lines(texts: list[str], color: str) -> list[str]:
    if len(texts) > _MAX_LINES:
        texts = [*texts[: _MAX_LINES - 1], f"and {len(texts) - _MAX_LINES + 1} more"]
    return [f'<font color="{color}">{label_text(text)}</font>' for text in texts]
