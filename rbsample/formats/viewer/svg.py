"""A call tree as an SVG document. It is complete as a still picture; its script puts the viewer over that."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import BinaryIO, NamedTuple
from unicodedata import east_asian_width

from rbsample.formats.viewer import assets
from rbsample.formats.wording import counted
from rbsample.profile.analysis.calltree import CallTree, Node
from rbsample.profile.analysis.names import display_name, method_of, place
from rbsample.profile.analysis.tables import Identity
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame, Kind

MAX_BOXES = 200_000  # a browser crawls beyond this

_WIDTH = 1200
_MARGIN = 12
_HEADER = 84
_ROW = 18  # ROW_HEIGHT in flame/viewer.js
_CHARACTER = 6.7  # the width of one in the boxes' monospaced font
_PADDING = 4
_NAMESPACES = re.compile(r"\b(?:\w+::)+(?=\w)")
_LEFT_OUT_COLOUR = "#e7eaee"


class Look(NamedTuple):
    colour: str
    details: Sequence[str]  # the lines of the tooltip, after the name and the place; the total comes first
    is_prominent: bool = True  # the viewer folds such boxes away only in very long chains
    sides: Sequence[float] = ()  # in a comparison: its amount in each profile


class Heading(NamedTuple):
    title: str
    facts: Sequence[str]
    legend_title: str
    legend: Sequence[tuple[str, str]]  # colour and label
    warning: str = ""
    filters: str = ""
    unit_of_sides: str = ""  # in a comparison: "share" or "seconds"


class _Box(NamedTuple):
    node: Node
    start_ns: int
    depth: int
    left_out: int = 0  # if it stands for callees that are too narrow to draw: how many


def draw(
    out: BinaryIO,
    weights: Weights,
    look: Callable[[Node], Look],
    heading: Heading,
    min_width: float,
    identity: Identity = method_of,
) -> None:
    whole_ns = weights.total_ns[0]
    boxes = _lay_out(weights, identity, whole_ns * min_width / 100) if whole_ns else []
    top = _HEADER + _ROW * (bool(heading.filters) + bool(heading.warning))
    height = top + _ROW * (max((box.depth for box in boxes), default=0) + 2)
    title = f"{heading.title} [{heading.filters}]" if heading.filters else heading.title
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{escape(title)}</title>",
        f"<style><![CDATA[\n{assets.SVG.style()}]]></style>",
        '<rect id="paper" width="100%" height="100%" fill="#fff"/>',
        *_header(heading),
        f'<svg id="boxes" x="{_MARGIN}" y="{top}" width="{_WIDTH - 2 * _MARGIN}" '
        f'data-unit="{heading.unit_of_sides}">',
        *(_box(box, weights, look(box.node)) for box in boxes),
        "</svg>" if boxes else '<text y="14">No samples.</text></svg>',
        f'<script><![CDATA[\n"use strict";\n{{\n{assets.SVG.script()}}}\n]]></script>',
        "</svg>",
    ]
    out.writelines(f"{part}\n".encode() for part in parts)


def _lay_out(weights: Weights, identity: Identity, least_ns: float) -> list[_Box]:
    """The boxes, each after its parent."""
    tree = CallTree(weights, identity)
    boxes, stand_ins = [_Box(tree.root(), 0, 0)], []
    for node, start_ns, depth, _ in boxes:  # level by level, as the list grows
        children = [child for child in tree.children(node) if child.total_ns]
        for index, child in enumerate(children):
            if child.total_ns < least_ns or len(boxes) >= MAX_BOXES:
                # A gap in their place would look like self time.
                rest = children[index:]
                frame = Frame(counted(len(rest), "narrow box", "narrow boxes"), kind=Kind.GROUP)
                stacks = [stack for each in rest for stack in each.stacks]
                stand_ins.append(_Box(Node(frame, stacks, weights), start_ns, depth + 1, len(rest)))
                break
            boxes.append(_Box(child, start_ns, depth + 1))
            start_ns += child.total_ns
    return sorted(boxes + stand_ins, key=lambda box: (box.start_ns, box.depth))


def _box(box: _Box, weights: Weights, look: Look) -> str:
    if box.left_out:
        look = Look(_LEFT_OUT_COLOUR, look.details[:1], False, look.sides)
    whole_ns = weights.total_ns[0]
    start, share, y = box.start_ns / whole_ns, box.node.total_ns / whole_ns, box.depth * _ROW
    name, where = display_name(box.node.frame), place(box.node.frame)
    tooltip = "\n".join([name, where, *look.details])
    room = int((share * (_WIDTH - 2 * _MARGIN) - 1.5 * _PADDING) / _CHARACTER)
    label = escape(_fit(name, room))
    if where and where not in name and _columns(name + where) + 2 <= room:
        label += f'<tspan dx="{2 * _CHARACTER}">{escape(where)}</tspan>'
    x = f'x="{100 * start:.8g}%"'
    text = f'<text {x} dx="{_PADDING}" y="{y + _ROW - 5}">{label}</text>' if label else ""
    rect = f'<rect {x} y="{y}" width="{100 * share:.8g}%" height="{_ROW}" fill="{look.colour}"/>'
    for_viewer = {
        "left-out": box.left_out,
        "prominent": int(look.is_prominent),
        "sides": " ".join(f"{amount:.6g}" for amount in look.sides),
        "lines": _lines(box.node, weights) if box.node.frame.path else "",
    }
    data = "".join(f' data-{key}="{value}"' for key, value in for_viewer.items() if value)
    return f"<g{data}><title>{escape(tooltip, quote=False)}</title>{rect}{text}</g>"


def _lines(node: Node, weights: Weights) -> str:
    """Each of a method's sampled lines with its part of the box, so that a search finds `file:line`."""
    frames, leaves = weights.stacks.frames, weights.stacks.leaves
    times: Counter[int] = Counter()
    for stack in node.stacks:
        times[frames[leaves[stack]].line] += weights.total_ns[stack]
    others = sorted(times.keys() - {0, node.frame.line})
    return " ".join(f"{line}:{times[line] / node.total_ns:.4g}" for line in others)


def _columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(each) in "WF") for each in text)


def _fit(name: str, room: int) -> str:
    """As much of `name` as fits in `room` columns. Its modules go first."""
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
    title = heading.title if len(heading.title) <= 110 else heading.title[:109] + "…"
    yield f'<text id="title" x="{_MARGIN}" y="26" data-whole="{escape(heading.title)}">{escape(title)}</text>'
    keys = (f'<tspan dx="12" fill="{colour}">■</tspan> {escape(label)}' for colour, label in heading.legend)
    lines = {
        "filters": heading.filters and f"Filtered: {escape(heading.filters)}",
        "facts": escape(" · ".join(heading.facts)),
        "warning": escape(heading.warning),
        "legend": escape(heading.legend_title) + "".join(keys),
    }
    for index, name in enumerate(filter(lines.get, lines)):
        yield f'<text id="{name}" x="{_MARGIN}" y="{49 + _ROW * index}">{lines[name]}</text>'
