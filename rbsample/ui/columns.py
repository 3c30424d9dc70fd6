"""The columns in which the live summary and `top` show a method: its shares, name and place."""

import re
from collections.abc import Iterable

from rich.cells import cell_len

from rbsample.profile.analysis.names import display_name, names_its_place, place
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.frames import Frame
from rbsample.ui.paint import Line, Span, cut_end, cut_middle

SHARE_WIDTH = 8
_GAP = "  "
_MODULE = re.compile(r"…?\b[A-Z]\w*::")
_SHORTEST_GEM = 3  # letters worth showing
_HOT, _WARM = 20, 5  # percent

ORIGIN_STYLES = {
    Origin.APP: "bold green",
    Origin.GEM: "",
    Origin.STDLIB: "",
    Origin.C: "cyan",
    Origin.NATIVE: "magenta",
    Origin.GC: "red",
    Origin.MARKER: "yellow",
    Origin.GROUP: "bold",
}


class Columns:
    """Shares out `width` between names and places."""

    def __init__(self, width: int, whole_ns: int, name_width: int | None = None, seconds: str = "") -> None:
        """`seconds` is "self" or "total", for a first column with that time."""
        self._seconds = seconds
        width -= SHARE_WIDTH if seconds else 0
        self._whole_ns = whole_ns
        room = max(width - 2 * SHARE_WIDTH - 2 * len(_GAP), 2)
        self._name_width = room * 11 // 20 if name_width is None else min(name_width, room)
        self._place_width = room - self._name_width

    @classmethod
    def uncut(cls, frames: Iterable[Frame], whole_ns: int) -> "Columns":
        """Columns as wide as `frames` need."""
        widths = [(cell_len(display_name(frame)), cell_len(place(frame))) for frame in frames]
        names, places = map(max, zip((len("name"), len("place")), *widths, strict=True))
        return cls(2 * SHARE_WIDTH + 2 * len(_GAP) + names + places, whole_ns, names)

    def headings(self, first: str = "% self", second: str = "% total", name: str = "name") -> Line:
        shares = "".join(title.rjust(SHARE_WIDTH) for title in (self._seconds, first, second) if title)
        return [(shares + _GAP + cut_end(name, self._name_width) + _GAP + "place", "bold")]

    def row(self, frame: Frame, self_ns: int | None, total_ns: int, indent: str = "") -> Line:
        room = self._name_width - cell_len(indent)
        where = "" if names_its_place(frame) else place(frame)
        if not where:
            room += len(_GAP) + self._place_width
        line = [
            self._time(self_ns if self._seconds == "self" else total_ns),
            self._share(self_ns, warms=True),
            self._share(total_ns, warms=False),
            (_GAP + indent, "dim"),
            (_cut_name(display_name(frame), room), ORIGIN_STYLES[origin_of(frame)]),
        ]
        if where:
            line.append((_GAP + _cut_place(where, self._place_width), "dim"))
        return line

    def _time(self, ns: int | None) -> Span:
        if not self._seconds:
            return "", ""
        seconds = (ns or 0) / 1e9
        return f"{seconds:.{2 if seconds < 100 else 0}f}s".rjust(SHARE_WIDTH), "" if ns else "dim"

    def _share(self, ns: int | None, warms: bool) -> Span:
        if ns is None:
            return " " * SHARE_WIDTH, ""
        percent = 100 * ns / (self._whole_ns or 1)
        warmth = "bold red" if percent >= _HOT else "yellow" if percent >= _WARM else ""
        return f"{percent:{SHARE_WIDTH}.1f}", "dim" if not ns else warmth if warms else ""


def _cut_name(name: str, width: int) -> str:
    """Leaves out modules first, since the class and the method tell more."""
    while cell_len(name) > width and (shorter := _MODULE.sub("…", name, count=1)) != name:
        name = shorter
    return cut_middle(name, width, width // 3)


def _cut_place(where: str, width: int) -> str:
    """Leaves out folders first, then the gem's name from its end, and the file's name last."""
    first, *rest = where.split("/")
    if cell_len(where) <= width or not rest:
        return cut_middle(where, width, 0)
    for skipped in range(1, len(rest)):
        if cell_len(shorter := "/".join([first, "…", *rest[skipped:]]).lstrip("/")) <= width:
            return cut_end(shorter, width)
    room = width - cell_len(rest[-1]) - 1
    shortest = f"{cut_end(first + '/…', room)}/{rest[-1]}" if first and room > _SHORTEST_GEM else rest[-1]
    return cut_middle(shortest, width, 0)
