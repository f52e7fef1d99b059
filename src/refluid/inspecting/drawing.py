"""A network as an SVG picture: a box for each step, with its parameters and its results."""

import unicodedata
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from refluid.errors import require
from refluid.formats.limits import printable, shortened
from refluid.inspecting.layout import Place, arrange
from refluid.inspecting.steps import Network, Port

MAX_STEPS = 10_000
_MOST_LINES, _LONGEST_NAME = 8, 48
_FONT_SIZE, _LETTER, _LINE, _PADDING, _MARGIN = 12, 7.3, 15, 7, 20
_PORT_FILL, _WEIGHTED_FILL, _PLAIN_FILL = "#d9f2dc", "#dce9fb", "#f4f4f4"
_INK, _PARAMETER_INK, _ARROW_INK, _BODY_INK = "#222", "#2456a6", "#777", "#d97706"


@dataclass
class _Box:
    title: str
    # Each with its colour.
    lines: list[tuple[str, str]]
    fill: str
    in_body: bool
    place: Place


def drawing(network: Network) -> bytes:
    count = len(network.steps)
    require(count <= MAX_STEPS, f"cannot draw {count:,} operators; the limit is {MAX_STEPS:,}")
    boxes = _boxes(network)
    require(boxes, "the model has nothing to draw")
    places = arrange([box.place for box in boxes])
    width = round(max(place.x + place.width / 2 for place in places)) + 2 * _MARGIN
    height = round(max(place.y + place.height for place in places)) + 2 * _MARGIN
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height))
    svg.set("viewBox", f"{-_MARGIN} {-_MARGIN} {width} {height}")
    _add(svg, "rect", x=-_MARGIN, y=-_MARGIN, width=width, height=height, fill="white")
    head = _add(svg, "marker", id="head", markerWidth=7, markerHeight=6, refX=7, refY=3)
    head.set("orient", "auto")
    _add(head, "path", d="M0,0 L7,3 L0,6 z", fill=_ARROW_INK)
    bottoms = {place.row: 0.0 for place in places}
    for place in places:
        bottoms[place.row] = max(bottoms[place.row], place.y + place.height)
    arrows = _add(svg, "g", fill="none", stroke=_ARROW_INK)
    for place in places:
        _draw_arrows(arrows, place, bottoms.get(place.row - 1, 0))
    labels = _add(svg, "g", font_family="DejaVu Sans Mono, monospace", font_size=_FONT_SIZE)
    for box in boxes:
        _draw_box(labels, box)
    return tostring(svg, encoding="utf-8")


def _boxes(network: Network) -> list[_Box]:
    boxes: list[_Box] = []
    writers: dict[str, Place] = {}

    def add(title: str, reads: list[Port], shown: list[Port], fill: str, depth: int = 0) -> Place:
        weights = [port for port in reads if port.stored and port.name not in writers]
        lines = _lines(weights, _PARAMETER_INK) + _lines(shown, _INK)
        title = printable(shortened(title, _LONGEST_NAME))
        widest = max(_columns(text) for text in [title, *(text for text, _ in lines)])
        sources = dict.fromkeys(writers[port.name] for port in reads if port.name in writers)
        size = (widest * _LETTER + 2 * _PADDING, (len(lines) + 1) * _LINE + 2 * _PADDING)
        fill = _WEIGHTED_FILL if weights else fill
        boxes.append(_Box(title, lines, fill, depth > 0, Place(*size, list(sources))))
        return boxes[-1].place

    for port in network.inputs:
        writers[port.name] = add("input", [], [port], _PORT_FILL)
    for step in network.steps:
        place = add(step.type, step.reads, step.writes, _PLAIN_FILL, step.depth)
        writers |= {port.name: place for port in step.writes}
    for port in network.outputs:
        add("output", [port], [port], _PORT_FILL)
    return boxes


def _lines(ports: list[Port], ink: str) -> list[tuple[str, str]]:
    texts = [f"{shortened(port.name, _LONGEST_NAME)} {port.description}" for port in ports]
    if len(texts) > _MOST_LINES:
        texts[_MOST_LINES - 1 :] = [f"and {len(texts) - _MOST_LINES + 1} more"]
    return [(printable(text.rstrip()), ink) for text in texts]


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def _draw_arrows(parent: Element, place: Place, row_above_ends: float) -> None:
    sources = sorted(place.sources, key=lambda source: source.x)
    for index, source in enumerate(sources):
        x = place.x + place.width * ((index + 0.5) / len(sources) - 0.5) / 2
        middle = (row_above_ends + place.y) / 2
        path = (
            f"M{source.x:.0f},{source.y + source.height:.0f} V{row_above_ends:.0f} "
            f"C{source.x:.0f},{middle:.0f} {x:.0f},{middle - 8:.0f} {x:.0f},{place.y - 7:.0f}"
        )
        if place.width:
            _add(parent, "path", d=f"{path} V{place.y:.0f}", marker_end="url(#head)")
        else:
            _add(parent, "path", d=f"{path} V{place.y + place.height:.0f}")


def _draw_box(parent: Element, box: _Box) -> None:
    place, group = box.place, _add(parent, "g")
    left = place.x - place.width / 2
    size = {"width": place.width, "height": place.height}
    border = {"stroke": _BODY_INK, "stroke_width": 2} if box.in_body else {"stroke": _ARROW_INK}
    _add(group, "rect", x=left, y=place.y, rx=5, fill=box.fill, **size, **border)
    for index, (text, ink) in enumerate([(box.title, _INK), *box.lines]):
        y = place.y + _PADDING + _FONT_SIZE + index * _LINE
        weight = {} if index else {"font_weight": "bold"}
        _add(group, "text", x=left + _PADDING, y=y, fill=ink, **weight).text = text


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    texts = {
        name.replace("_", "-"): f"{value:.0f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    return SubElement(parent, tag, texts)
