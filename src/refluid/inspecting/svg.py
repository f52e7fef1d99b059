"""A network as an SVG picture: a box for each step, with its parameters and its results."""

import unicodedata
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from refluid.errors import require
from refluid.formats.limits import printable, shortened
from refluid.inspecting.layout import LayoutNode, layered_layout
from refluid.inspecting.summary import ModelSummary, VarSummary

MAX_OPS = 10_000
_MAX_LINES, _MAX_NAME_LENGTH = 8, 48
_FONT_SIZE, _CHAR_WIDTH, _LINE_HEIGHT, _PADDING, _MARGIN = 12, 7.3, 15, 7, 20
_PORT_FILL, _WEIGHTED_FILL, _PLAIN_FILL = "#d9f2dc", "#dce9fb", "#f4f4f4"
_TEXT_COLOR, _PARAMETER_COLOR, _ARROW_COLOR, _BODY_COLOR = "#222", "#2456a6", "#777", "#d97706"


@dataclass
class _Box:
    title: str
    # Each with its color.
    lines: list[tuple[str, str]]
    fill: str
    in_body: bool
    node: LayoutNode


def render_svg(summary: ModelSummary) -> bytes:
    count = len(summary.steps)
    require(count <= MAX_OPS, f"cannot draw {count:,} operators; the limit is {MAX_OPS:,}")
    boxes = _boxes(summary)
    require(boxes, "the model has nothing to draw")
    nodes = layered_layout([box.node for box in boxes])
    width = round(max(node.x + node.width / 2 for node in nodes)) + 2 * _MARGIN
    height = round(max(node.y + node.height for node in nodes)) + 2 * _MARGIN
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height))
    svg.set("viewBox", f"{-_MARGIN} {-_MARGIN} {width} {height}")
    _add(svg, "rect", x=-_MARGIN, y=-_MARGIN, width=width, height=height, fill="white")
    head = _add(svg, "marker", id="head", markerWidth=7, markerHeight=6, refX=7, refY=3)
    head.set("orient", "auto")
    _add(head, "path", d="M0,0 L7,3 L0,6 z", fill=_ARROW_COLOR)
    bottoms = {node.row: 0.0 for node in nodes}
    for node in nodes:
        bottoms[node.row] = max(bottoms[node.row], node.y + node.height)
    arrows = _add(svg, "g", fill="none", stroke=_ARROW_COLOR)
    for node in nodes:
        _draw_arrows(arrows, node, bottoms.get(node.row - 1, 0))
    labels = _add(svg, "g", font_family="DejaVu Sans Mono, monospace", font_size=_FONT_SIZE)
    for box in boxes:
        _draw_box(labels, box)
    return tostring(svg, encoding="utf-8")


def _boxes(summary: ModelSummary) -> list[_Box]:
    boxes: list[_Box] = []
    writers: dict[str, LayoutNode] = {}

    def add(
        title: str, reads: list[VarSummary], shown: list[VarSummary], fill: str, depth: int = 0
    ) -> LayoutNode:
        weights = [port for port in reads if port.stored and port.name not in writers]
        lines = _lines(weights, _PARAMETER_COLOR) + _lines(shown, _TEXT_COLOR)
        title = printable(shortened(title, _MAX_NAME_LENGTH))
        widest = max(_display_width(text) for text in [title, *(text for text, _ in lines)])
        sources = dict.fromkeys(writers[port.name] for port in reads if port.name in writers)
        size = (widest * _CHAR_WIDTH + 2 * _PADDING, (len(lines) + 1) * _LINE_HEIGHT + 2 * _PADDING)
        fill = _WEIGHTED_FILL if weights else fill
        boxes.append(_Box(title, lines, fill, depth > 0, LayoutNode(*size, list(sources))))
        return boxes[-1].node

    for port in summary.inputs:
        writers[port.name] = add("input", [], [port], _PORT_FILL)
    for step in summary.steps:
        node = add(step.type, step.reads, step.writes, _PLAIN_FILL, step.depth)
        writers |= {port.name: node for port in step.writes}
    for port in summary.outputs:
        add("output", [port], [port], _PORT_FILL)
    return boxes


def _lines(ports: list[VarSummary], color: str) -> list[tuple[str, str]]:
    texts = [f"{shortened(port.name, _MAX_NAME_LENGTH)} {port.description}" for port in ports]
    if len(texts) > _MAX_LINES:
        texts[_MAX_LINES - 1 :] = [f"and {len(texts) - _MAX_LINES + 1} more"]
    return [(printable(text.rstrip()), color) for text in texts]


def _display_width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _draw_arrows(parent: Element, node: LayoutNode, row_above_ends: float) -> None:
    sources = sorted(node.sources, key=lambda source: source.x)
    for index, source in enumerate(sources):
        x = node.x + node.width * ((index + 0.5) / len(sources) - 0.5) / 2
        middle = (row_above_ends + node.y) / 2
        path = (
            f"M{source.x:.0f},{source.y + source.height:.0f} V{row_above_ends:.0f} "
            f"C{source.x:.0f},{middle:.0f} {x:.0f},{middle - 8:.0f} {x:.0f},{node.y - 7:.0f}"
        )
        if node.width:
            _add(parent, "path", d=f"{path} V{node.y:.0f}", marker_end="url(#head)")
        else:
            _add(parent, "path", d=f"{path} V{node.y + node.height:.0f}")


def _draw_box(parent: Element, box: _Box) -> None:
    node, group = box.node, _add(parent, "g")
    left = node.x - node.width / 2
    size = {"width": node.width, "height": node.height}
    border = {"stroke": _BODY_COLOR, "stroke_width": 2} if box.in_body else {"stroke": _ARROW_COLOR}
    _add(group, "rect", x=left, y=node.y, rx=5, fill=box.fill, **size, **border)
    for index, (text, color) in enumerate([(box.title, _TEXT_COLOR), *box.lines]):
        y = node.y + _PADDING + _FONT_SIZE + index * _LINE_HEIGHT
        weight = {} if index else {"font_weight": "bold"}
        _add(group, "text", x=left + _PADDING, y=y, fill=color, **weight).text = text


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    texts = {
        name.replace("_", "-"): f"{value:.0f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    return SubElement(parent, tag, texts)
