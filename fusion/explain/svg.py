"""A plan as an SVG picture.

All text lies on a fill of its own and edges are mid-grey, so it reads on light and dark pages.
Styles are attributes, since a style sheet would reach the rest of a notebook.
"""

import textwrap
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fusion.explain.diagram import Band, Box, Diagram, diagram_of
from fusion.explain.layers import place
from fusion.explain.outline import entries, headline
from fusion.runtime.plan import Plan

FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
FONT_SIZE, CHARACTER, LINE = 12, 7.3, 15  # pixels; a character's width is that of those fonts
PADDING, ROW_GAP, ARROW = 12, 22, 6
CAPTION_CHARACTERS = 38
INK, FAINT_INK, EDGE = "#1f2933", "#4d5966", "#7d8896"
COLOURS = {  # fill and border
    "kernel": ("#e8f0fc", "#5b8ad6"),
    "torch": ("#fdf0e1", "#dd9440"),
    "op": ("#ffffff", "#66758a"),
    "input": ("#dff3e3", "#459a5c"),
    "output": ("#eee3fa", "#8c5fc7"),
    "temporary": ("#eceef1", "#8a94a1"),
    "more": ("#eceef1", "#8a94a1"),
}

_GRAPH_LEFT = CAPTION_CHARACTERS * CHARACTER + 3 * PADDING
Span = tuple[float, float]  # a top and a height


def plan_svg(plan: Plan) -> str:
    diagram, title = diagram_of(entries(plan)), ", ".join(headline(plan))
    widths = {box: _width(box) for box in diagram.graph}
    centres = place(diagram.graph, [[*row] for row in diagram.rows], widths)
    extent = max((centre + widths[box] / 2 for box, centre in centres.items()), default=0)
    width = max(_GRAPH_LEFT + extent, len(title) * CHARACTER + PADDING) + 2 * PADDING
    left = (_GRAPH_LEFT + width - 2 * PADDING - extent) / 2
    rows, bands, height = _heights(diagram, top=LINE + 2 * PADDING)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _set(root, width=width, height=height, viewBox=f"0 0 {width:.1f} {height:.1f}")
    _set(root, font_family=FONT, font_size=FONT_SIZE, style="max-width: 100%; height: auto")
    SubElement(root, "title").text = title
    _rectangle(root, "more", 1, width - 2, (1, LINE + PADDING), 6)
    _text(root, title, PADDING, 1 + PADDING / 2, font_weight="bold")
    for band, span in zip(diagram.bands, bands, strict=True):
        _draw_band(root, band, span, width)
    spans = {box: _within(box, rows[at]) for at, row in enumerate(diagram.rows) for box in row}
    xs = {box: left + centres[box] for box in spans}
    _draw_edges(root, diagram, xs, spans)
    for box in (box for box in spans if box.kind != "bend"):
        _draw_box(root, box, xs[box], spans[box])
    indent(root, " ")
    return tostring(root, encoding="unicode") + "\n"


def _heights(diagram: Diagram, top: float) -> tuple[list[Span], list[Span], float]:
    """Of each row, of each band, and of it all. A band grows to hold its caption."""
    heights = [max(map(_height, row), default=0) for row in diagram.rows]
    rows: list[Span] = [(top, heights[0])]
    bands: list[Span] = []
    for band in diagram.bands:
        start = sum(rows[-1]) + ROW_GAP * 0.75
        ops = sum(heights[at] + ROW_GAP for at in band.rows) - ROW_GAP
        height = max(ops + 2 * ROW_GAP, len(_caption(band)) * LINE + 2 * PADDING)
        top = start + (height - ops) / 2
        for at in band.rows:
            rows.append((top, heights[at]))
            top += heights[at] + ROW_GAP
        bands.append((start, height))
        rows.append((start + height + ROW_GAP, heights[band.rows.stop]))
    return rows, bands, sum(rows[-1]) + 2


def _width(box: Box) -> float:
    return max(map(len, box.lines)) * CHARACTER + 1.5 * PADDING if box.lines else 0


def _height(box: Box) -> float:
    return len(box.lines) * LINE + PADDING * 0.75


def _within(box: Box, row: Span) -> Span:
    return row if box.kind == "bend" else (row[0] + (row[1] - _height(box)) / 2, _height(box))


def _caption(band: Band) -> list[tuple[str, dict[str, str]]]:
    """Its lines, each with its style."""
    if not (entry := band.entry):
        return [(f"… {band.hidden:,} more steps", {"font_weight": "bold"})]
    paragraphs = [
        (f"{entry.title}: {entry.name}", {"font_weight": "bold"}),
        (entry.schedule, {}),
        (f"moves {entry.moves}", {}),
        (entry.why_cut and f"cut: {entry.why_cut}", {"fill": FAINT_INK, "font_style": "italic"}),
    ]
    return [
        (line, style)
        for text, style in paragraphs
        for line in textwrap.wrap(text, CAPTION_CHARACTERS, max_lines=5, placeholder=" …")
    ]


def _draw_band(root: Element, band: Band, span: Span, width: float) -> None:
    kind = "more" if not band.entry else "kernel" if band.entry.body else "torch"
    group = SubElement(root, "g", {"class": kind})
    _rectangle(group, kind, 1, width - 2, span, 8)
    for at, (line, style) in enumerate(_caption(band)):
        _text(group, line, PADDING, span[0] + PADDING + at * LINE, **style)


def _draw_edges(
    root: Element, diagram: Diagram, xs: dict[Box, float], spans: dict[Box, Span]
) -> None:
    lines, heads = [], []
    for end in spans:
        starts: Sequence[Box] = sorted(diagram.graph.predecessors(end), key=xs.__getitem__)
        for at, start in enumerate(starts):
            port = (at - (len(starts) - 1) / 2) * min(_width(end) / (len(starts) + 1), 16)
            x0, y0, x1, y1 = xs[start], sum(spans[start]), xs[end] + port, spans[end][0]
            if end.kind == "bend":
                last = y1 + spans[end][1]
            else:
                last = y1 = y1 - ARROW
                heads.append(f"M{x1 - ARROW / 2:.1f} {y1:.1f}h{ARROW}l-{ARROW / 2} {ARROW}z")
            middle = (y0 + y1) / 2
            curve = f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}"
            lines.append(f"M{x0:.1f} {y0:.1f}{curve}V{last:.1f}")
    _set(SubElement(root, "path"), d="".join(lines), fill="none", stroke=EDGE, stroke_width=1.3)
    _set(SubElement(root, "path"), d="".join(heads), fill=EDGE)


def _draw_box(root: Element, box: Box, centre: float, span: Span) -> None:
    group, width = SubElement(root, "g", {"class": box.kind}), _width(box)
    radius = 4 if box.kind == "op" else 12
    border = _rectangle(group, box.kind, centre - width / 2, width, span, radius)
    if box.is_repeated:
        _set(border, stroke_dasharray="4 3")
    for at, line in enumerate(box.lines):
        top = span[0] + PADDING * 0.375 + at * LINE
        _text(group, line, centre, top, text_anchor="middle", fill=FAINT_INK if at else INK)


def _rectangle(
    parent: Element, kind: str, left: float, width: float, span: Span, radius: int
) -> Element:
    (fill, stroke), (top, height) = COLOURS[kind], span
    rectangle = SubElement(parent, "rect", fill=fill, stroke=stroke)
    _set(rectangle, x=left, y=top, width=width, height=height, rx=radius)
    return rectangle


def _text(parent: Element, text: str, x: float, top: float, **style: str) -> None:
    element = SubElement(parent, "text", fill=INK)
    element.text = text
    _set(element, x=x, y=top + FONT_SIZE - 0.5, **style)


def _set(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
