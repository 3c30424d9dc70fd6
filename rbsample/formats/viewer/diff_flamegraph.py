"""A flamegraph of two profiles: red where the share of time grew, blue where it shrank."""

from array import array
from typing import BinaryIO

from rbsample.formats.viewer.palette import blend, is_prominent
from rbsample.formats.viewer.svg import Heading, Look, draw
from rbsample.formats.wording import counted, percent
from rbsample.profile.analysis.calltree import Node
from rbsample.profile.analysis.comparison import Change, Comparison
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.samples import Runs

RED, BLUE, GREY = "#f2645a", "#5c9df2", "#e4e6e9"

_WHOLE = 1 << 50  # what each profile's time is scaled to


def write(
    comparison: Comparison, names: tuple[str, str], out: BinaryIO, min_width: float, filters: str = ""
) -> None:
    sides = [Weights(comparison.stacks, runs) for runs in (comparison.before, comparison.after)]

    def look(node: Node) -> Look:
        old, new = (Node(node.frame, node.stacks, side) for side in sides)
        total = comparison.change((old.total_ns, new.total_ns), (old.total_samples, new.total_samples))
        own = comparison.change((old.self_ns, new.self_ns), (old.self_samples, new.self_samples))
        details = [_describe("total", total), *([_describe("self", own)] if node.self_samples else [])]
        return Look(_colour(total), details, is_prominent(node.frame), (total.before, total.after))

    # Widths are the mean of both, so that code which is gone has a box too.
    mean = Weights(comparison.stacks, _scaled(comparison.before))
    mean.add(_scaled(comparison.after))
    before, after = (counted(side.total_samples[0], "sample") for side in sides)
    heading = Heading(
        f"{names[0]} → {names[1]}",
        [f"{before} before", f"{after} after", "a box is as wide as the mean of its two shares"],
        "Share of time:",
        [(RED, "grew"), (BLUE, "shrank"), (GREY, "within sampling noise")],
        filters=filters,
        unit_of_sides="share",
    )
    draw(out, mean, look, heading, min_width)


def _scaled(runs: Runs) -> Runs:
    scaled, whole_ns = Runs(), sum(runs.durations) or 1
    scaled.extend(runs)
    scaled.durations[:] = array("q", (ns * _WHOLE // whole_ns for ns in runs.durations))
    return scaled


def _colour(change: Change) -> str:
    if not change.is_real:
        return GREY
    relative = abs(change.size) / max(change.before, change.after)
    return blend("#ffffff", RED if change.size > 0 else BLUE, 0.3 + 0.7 * relative)


def _describe(label: str, change: Change) -> str:
    noise = "" if change.is_real or not change.size else ", within noise"
    shares = f"{percent(change.before, 1)} → {percent(change.after, 1)}"
    return f"{label} {shares} ({100 * change.size:+.2f} points{noise})"
