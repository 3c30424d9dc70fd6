"""A call tree as an SVG document. It is complete as a still picture; its script puts the viewer over that."""

import json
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
MAX_UNDRAWN = 50_000  # boxes that are too narrow for the still picture, and are held for the viewer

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
    left_out: Sequence[Node] = ()  # the callees that it stands for, if they are too narrow to draw


def draw(
    out: BinaryIO,
    weights: Weights,
    look: Callable[[Node], Look],
    heading: Heading,
    min_width: float,
    identity: Identity = method_of,
    sides: Sequence[Weights] = (),
) -> None:
    """`sides` are the two profiles of a comparison, of which `weights` is the mean."""
    tree, sides = CallTree(weights, identity), sides or [weights]
    whole_ns = weights.total_ns[0]
    boxes = _lay_out(tree, weights, whole_ns * min_width / 100) if whole_ns else []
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
        *(_box(box, whole_ns, look(box.node), sides) for box in boxes),
        "</svg>" if boxes else '<text y="14">No samples.</text></svg>',
        f'<metadata id="undrawn">{escape(_undrawn(tree, boxes, look, sides), quote=False)}</metadata>',
        f'<script><![CDATA[\n"use strict";\n{{\n{assets.SVG.script()}}}\n]]></script>',
        "</svg>",
    ]
    out.writelines(f"{part}\n".encode() for part in parts)


def _lay_out(tree: CallTree, weights: Weights, least_ns: float) -> list[_Box]:
    """The boxes, each after its parent."""
    boxes, stand_ins = [_Box(tree.root(), 0, 0)], []
    for node, start_ns, depth, _ in boxes:  # level by level, as the list grows
        children = [child for child in tree.children(node) if child.total_ns]
        for index, child in enumerate(children):
            if child.total_ns < least_ns or len(boxes) >= MAX_BOXES:
                # A gap in their place would look like self time.
                rest = children[index:]
                frame = Frame(counted(len(rest), "narrow box", "narrow boxes"), kind=Kind.GROUP)
                stacks = [stack for each in rest for stack in each.stacks]
                stand_ins.append(_Box(Node(frame, stacks, weights), start_ns, depth + 1, rest))
                break
            boxes.append(_Box(child, start_ns, depth + 1))
            start_ns += child.total_ns
    return sorted(boxes + stand_ins, key=lambda box: (box.start_ns, box.depth))


def _undrawn(
    tree: CallTree, boxes: list[_Box], look: Callable[[Node], Look], sides: Sequence[Weights]
) -> str:
    """What the widest stand-ins stand for, as JSON that `PictureTree` in standalone.js reads.

    A row is a box's depth under the stand-in, and the numbers of its texts, since narrow boxes share most.
    """
    texts: dict[str, int] = {}
    groups, room = {}, MAX_UNDRAWN
    for index, box in sorted(enumerate(boxes), key=lambda each: -each[1].node.total_ns):
        rows, pending = [], [(0, node) for node in reversed(box.left_out)]
        while pending and room:
            depth, node = pending.pop()
            shown, room = look(node), room - 1
            parts = (
                f"{display_name(node.frame)}\n{place(node.frame)}",
                "\n".join(shown.details),
                f"{node.total_ns / boxes[0].node.total_ns:.8g}",
                shown.colour,
                json.dumps(_for_viewer(node, shown, sides)),
            )
            rows.append([depth, *(texts.setdefault(part, len(texts)) for part in parts)])
            pending += ((depth + 1, child) for child in reversed(tree.children(node)) if child.total_ns)
        if rows and not pending:
            groups[index] = rows
    return json.dumps({"texts": list(texts), "groups": groups}, separators=(",", ":"))


def _box(box: _Box, whole_ns: int, look: Look, sides: Sequence[Weights]) -> str:
    if box.left_out:
        look = Look(_LEFT_OUT_COLOUR, look.details[:1], False, look.sides)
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
    for_viewer = _for_viewer(box.node, look, sides) | (
        {"left-out": str(len(box.left_out))} if box.left_out else {}
    )
    data = "".join(f' data-{key}="{value}"' for key, value in for_viewer.items())
    return f"<g{data}><title>{escape(tooltip, quote=False)}</title>{rect}{text}</g>"


def _for_viewer(node: Node, look: Look, sides: Sequence[Weights]) -> dict[str, str]:
    data = {
        "prominent": "1" * look.is_prominent,
        "sides": " ".join(f"{amount:.6g}" for amount in look.sides),
        "lines": _lines(node, sides) if node.frame.path else "",
    }
    return {key: value for key, value in data.items() if value}


def _lines(node: Node, sides: Sequence[Weights]) -> str:
    """Each of a method's sampled lines with its part of the box on each side, for a search of `file:line`."""
    frames, leaves = sides[0].stacks.frames, sides[0].stacks.leaves
    times: list[Counter[int]] = [Counter() for _ in sides]
    for stack in node.stacks:
        for side, by_line in zip(sides, times, strict=True):
            by_line[frames[leaves[stack]].line] += side.total_ns[stack]
    wholes = [by_line.total() or 1 for by_line in times]
    return " ".join(
        ":".join(
            [str(line), *(f"{each[line] / whole:.4g}" for each, whole in zip(times, wholes, strict=True))]
        )
        for line in sorted(times[0].keys() - {0, node.frame.line})
    )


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
