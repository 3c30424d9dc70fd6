"""A flamegraph of two profiles: red where time grew, blue where it shrank."""

from array import array
from typing import BinaryIO

from rbsample.formats.viewer.palette import blend, is_prominent
from rbsample.formats.viewer.svg import Heading, Look, draw
from rbsample.formats.wording import amount, counted, duration, has_times, signed_amount
from rbsample.profile.analysis.calltree import Node
from rbsample.profile.analysis.diff.comparison import Change, Comparison, Measure, operation_of
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.samples import Runs

RED, BLUE, GREY = "#f2645a", "#5c9df2", "#e4e6e9"

_WHOLE = 1 << 50  # what the time of both is scaled to


def write(
    comparison: Comparison, names: tuple[str, str], out: BinaryIO, min_width: float, filters: str = ""
) -> None:
    measure = comparison.measure
    sides = [Weights(comparison.stacks, runs) for runs in (comparison.before, comparison.after)]

    operations = {each.name: each for each in comparison.operations() if each.is_comparable}

    def look(node: Node) -> Look:
        old, new = (Node(node.frame, node.stacks, side) for side in sides)
        total = comparison.change((old.total_ns, new.total_ns), (old.total_samples, new.total_samples))
        own = comparison.change((old.self_ns, new.self_ns), (old.self_samples, new.self_samples))
        details = [_describe("total", total, measure)]
        if node.self_samples:
            details.append(_describe("self", own, measure))
        if operation := operations.get(operation_of(node.frame)):
            details.append(_describe("mean duration", operation.mean, Measure.SECONDS))
            if operation.mean.is_real and operation.mean.size * total.size > 0:  # a keener test than samples
                total = total._replace(is_real=True)
                details[0] = _describe("total", total, measure)
        return Look(_colour(total), details, is_prominent(node.frame), (total.before, total.after))

    # Widths are the mean of both, so that code which is gone has a box too.
    mean, both = Weights(comparison.stacks), comparison.whole.before + comparison.whole.after
    for runs, scale in zip((comparison.before, comparison.after), comparison.scales, strict=True):
        mean.add(_scaled(runs, _WHOLE / (scale * both or 1)))
    before, after = (
        counted(sum(profile.runs.samples), "sample")
        + (f" in {duration(profile.duration_ns)}" if has_times(profile) else "")
        for profile in comparison.profiles
    )
    heading = Heading(
        f"{names[0]} → {names[1]}",
        [f"{before} before", f"{after} after", "a box is as wide as the mean of the two"],
        f"{measure.value}{', at the same mix' * (measure is Measure.PER_OPERATION)}:",
        [(RED, "grew"), (BLUE, "shrank"), (GREY, "within sampling noise")],
        filters=filters,
        unit_of_sides="share" if measure is Measure.SHARE else "seconds",
    )
    draw(out, mean, look, heading, min_width, sides=sides)


def _scaled(runs: Runs, factor: float) -> Runs:
    scaled = Runs()
    scaled.extend(runs)
    scaled.durations[:] = array("q", (round(ns * factor) for ns in runs.durations))
    return scaled


def _colour(change: Change) -> str:
    if not change.is_real:
        return GREY
    relative = abs(change.size) / max(change.before, change.after)
    return blend("#ffffff", RED if change.size > 0 else BLUE, 0.3 + 0.7 * relative)


def _describe(label: str, change: Change, measure: Measure) -> str:
    noise = "" if change.is_real or not change.size else ", within noise"
    amounts = f"{amount(change.before, measure)} → {amount(change.after, measure)}"
    return f"{label} {amounts} ({signed_amount(change.size, measure)}{noise})"
