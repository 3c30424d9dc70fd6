"""The colour and the label of each origin of code. Dark text is legible on all of the colours."""

import zlib
from functools import cache
from typing import NamedTuple

from rbsample.profile.analysis.origins import Origin, origin_of, source_of
from rbsample.profile.frames import WAITING_FOR_CPU, Frame

_SHADES = 5

COLOURS = {
    Origin.APP: "#f9a65a",
    Origin.GEM: "#8fbfe8",
    Origin.STDLIB: "#9fd6c6",
    Origin.C: "#f2dc7d",
    Origin.NATIVE: "#c9aee6",
    Origin.GC: "#f08c93",
    Origin.MARKER: "#b4b4b4",
    Origin.GROUP: "#dfe2e6",
}

LABELS = {
    Origin.APP: "app",
    Origin.GEM: "gem",
    Origin.STDLIB: "stdlib",
    Origin.C: "C method",
    Origin.NATIVE: "native",
    Origin.GC: "GC",
    Origin.MARKER: "unknown",
    Origin.GROUP: "group",
}


class LegendEntry(NamedTuple):
    colour: str
    label: str


CPU_WAIT = LegendEntry("#cfa98f", "waiting for a CPU")
LEGEND = [*(LegendEntry(COLOURS[origin], LABELS[origin]) for origin in Origin), CPU_WAIT]


def legend_entry(frame: Frame) -> LegendEntry:
    origin = origin_of(frame)
    return CPU_WAIT if frame == WAITING_FOR_CPU else LegendEntry(COLOURS[origin], LABELS[origin])


def is_prominent(frame: Frame) -> bool:
    """The app's own code and the headings of groups, which a reader looks for."""
    return origin_of(frame) in (Origin.APP, Origin.GROUP)


def colour_of(frame: Frame) -> str:
    """Its origin's colour, in a shade that one library keeps throughout, so that its layers stand out."""
    origin = origin_of(frame)
    if origin in (Origin.GC, Origin.MARKER, Origin.GROUP):
        return legend_entry(frame).colour
    return _shade(origin, zlib.crc32((source_of(frame.path).library or frame.name).encode()) % _SHADES)


@cache
def _shade(origin: Origin, shade: int) -> str:
    return blend(COLOURS[origin], "#ffffff", 0.08 * shade)


def blend(colour: str, other: str, share: float) -> str:
    """`colour` with `share` of `other` mixed in."""
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(ours + (theirs - ours) * share) for ours, theirs in pairs).hex()
