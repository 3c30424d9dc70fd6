"""The colour and the label of each origin of code. Dark text is legible on all of the colours."""

from rbsample.profile.origins import Origin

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


def blend(colour: str, other: str, share: float) -> str:
    """`colour` with `share` of `other` mixed in."""
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(ours + (theirs - ours) * share) for ours, theirs in pairs).hex()
