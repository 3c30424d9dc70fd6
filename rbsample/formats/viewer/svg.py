"""A call tree as an SVG document. It is complete as a still picture; its script adds zoom and search."""

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import BinaryIO, NamedTuple
from unicodedata import east_asian_width

from rbsample.profile.analysis.calltree import CallTree, Node
from rbsample.profile.analysis.names import display_name, place

MAX_BOXES = 200_000  # a browser crawls beyond this

_WIDTH = 1200
_MARGIN = 12
_HEADER = 84
_ROW = 18
_CHARACTER = 6.7  # the width of one in the boxes' monospaced font
_PADDING = 4
_NAMESPACES = re.compile(r"\b(?:\w+::)+(?=\w)")


class Look(NamedTuple):
    colour: str
    details: Sequence[str]  # the lines of the tooltip, after the name and the place


class Heading(NamedTuple):
    title: str
    facts: Sequence[str]
    legend_title: str
    legend: Sequence[tuple[str, str]]  # colour and label
    warning: str = ""


class _Box(NamedTuple):
    node: Node
    start_ns: int
    depth: int


def draw(
    out: BinaryIO, tree: CallTree, look: Callable[[Node], Look], heading: Heading, min_width: float
) -> None:
    whole_ns = tree.root().total_ns
    boxes, is_complete = _lay_out(tree, whole_ns * min_width / 100) if whole_ns else ([], True)
    height = _HEADER + _ROW * (max((box.depth for box in boxes), default=0) + 2)
    assets = files(__package__) / "flame"
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{escape(heading.title)}</title>",
        f"<style><![CDATA[\n{(assets / 'flame.css').read_text('utf-8')}]]></style>",
        '<rect id="paper" width="100%" height="100%"/>',
        f'<svg id="boxes" x="{_MARGIN}" y="{_HEADER}" width="{_WIDTH - 2 * _MARGIN}" data-row="{_ROW}" '
        f'data-padding="{_PADDING}" data-complete="{int(is_complete)}">',
        *(_box(box, whole_ns, look(box.node)) for box in boxes),
        "</svg>" if boxes else '<text y="14">No samples.</text></svg>',
        *_header(heading),
        f"<script><![CDATA[\n{(assets / 'flame.js').read_text('utf-8')}]]></script>",
        "</svg>",
    ]
    out.writelines(f"{part}\n".encode() for part in parts)


def _lay_out(tree: CallTree, least_ns: float) -> tuple[list[_Box], bool]:
    """The boxes, each after its parent, and whether none was left out."""
    boxes = [_Box(tree.root(), 0, 0)]
    is_complete = True
    for node, start_ns, depth in boxes:  # level by level, as the list grows
        for child in tree.children(node):
            if child.total_ns < least_ns or len(boxes) >= MAX_BOXES:
                is_complete = False
                break
            if child.total_ns:
                boxes.append(_Box(child, start_ns, depth + 1))
                start_ns += child.total_ns
    return sorted(boxes, key=lambda box: (box.start_ns, box.depth)), is_complete


def _box(box: _Box, whole_ns: int, look: Look) -> str:
    start, share, y = box.start_ns / whole_ns, box.node.total_ns / whole_ns, box.depth * _ROW
    name, where = display_name(box.node.frame), place(box.node.frame)
    tooltip = "\n".join([name, where, *look.details])
    room = int((share * (_WIDTH - 2 * _MARGIN) - 1.5 * _PADDING) / _CHARACTER)
    label = escape(_fit(name, room))
    if where and _columns(name + where) + 2 <= room:
        label += f'<tspan dx="{2 * _CHARACTER}">{escape(where)}</tspan>'
    x = f'x="{100 * start:.8g}%"'
    text = f'<text {x} dx="{_PADDING}" y="{y + _ROW - 5}">{label}</text>' if label else ""
    rect = f'<rect {x} y="{y}" width="{100 * share:.8g}%" height="{_ROW}" fill="{look.colour}"/>'
    return f"<g><title>{escape(tooltip, quote=False)}</title>{rect}{text}</g>"


def _columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(each) in "WF") for each in text)


def _fit(name: str, room: int) -> str:
    """As much of `name` as fits in `room` columns. Its modules go first. flame.js does the same."""
    if room < 3:
        return ""
    if _columns(name) > room:
        name = _NAMESPACES.sub("", name)
    if _columns(name) <= room:
        return name
    name = name[: room - 1]
    while _columns(name) >= room:
        name = name[:-1]
    return name + "…"


def _header(heading: Heading) -> Iterator[str]:
    yield f'<g id="header"><rect id="backdrop" width="100%" height="{_HEADER - 2}"/>'
    title = heading.title if len(heading.title) <= 80 else heading.title[:79] + "…"
    yield f'<text id="title" x="{_MARGIN}" y="26">{escape(title)}</text>'
    warning = f' · <tspan id="warning">{escape(heading.warning)}</tspan>' if heading.warning else ""
    yield f'<text id="facts" x="{_MARGIN}" y="47">{escape(" · ".join(heading.facts))}{warning}</text>'
    keys = (f'<tspan dx="12" fill="{colour}">■</tspan> {escape(label)}' for colour, label in heading.legend)
    yield f'<text id="legend" x="{_MARGIN}" y="70">{escape(heading.legend_title)}{"".join(keys)}</text></g>'
