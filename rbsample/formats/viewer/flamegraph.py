"""A flamegraph in SVG, with callers above what they call, coloured by whose code it is."""

from collections import Counter
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.palette import COLOURS, LABELS, colour_of
from rbsample.formats.viewer.svg import Heading, Look, draw
from rbsample.formats.wording import (
    counted,
    duration,
    has_times,
    is_too_late,
    percent,
    ruby_versions,
    start_time,
    title_of,
)
from rbsample.profile.analysis.calltree import CallTree, Node
from rbsample.profile.analysis.names import line_of, method_of
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import LATE, TICKS, Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    weights = Weights(profile.stacks, profile.runs)
    whole_ns = weights.total_ns[0]

    def amount(label: str, ns: int, samples: int) -> str:
        time = f" · {duration(ns)}" if has_times(profile) else ""
        return f"{label} {percent(ns, whole_ns)}{time} · {counted(samples, 'sample')}"

    def look(node: Node) -> Look:
        details = [amount("total", node.total_ns, node.total_samples)]
        if node.self_samples:
            details.append(amount("self", node.self_ns, node.self_samples))
        return Look(colour_of(node.frame), details)

    tree = CallTree(weights, line_of if options.lines else method_of)
    draw(out, tree, look, _heading(profile, weights, options), options.min_width)


def _heading(profile: Profile, weights: Weights, options: FormatOptions) -> Heading:
    stacks, whole_ns = profile.stacks, weights.total_ns[0]
    by_leaf: Counter[int] = Counter()
    for stack in set(profile.runs.stacks):
        by_leaf[stacks.leaves[stack]] += weights.self_ns[stack]
    by_origin: Counter[Origin] = Counter()
    for leaf, ns in by_leaf.items():
        by_origin[origin_of(stacks.frames[leaf])] += ns
    unreadable_ns = sum(ns for leaf, ns in by_leaf.items() if stacks.frames[leaf] == UNREADABLE)
    return Heading(
        title_of(profile, options),
        _facts(profile, weights.total_samples[0], options),
        "Self time:",
        [
            (COLOURS[origin], f"{LABELS[origin]} {percent(by_origin[origin], whole_ns)}")
            for origin in Origin
            if by_origin[origin] or origin in (Origin.APP, Origin.GEM, Origin.STDLIB, Origin.C)
        ],
        f"{percent(unreadable_ns, whole_ns)} unreadable" if unreadable_ns else "",
    )


def _facts(profile: Profile, samples: int, options: FormatOptions) -> list[str]:
    facts = [counted(samples, "sample")]
    if not has_times(profile):
        return facts
    facts[0] += f" in {duration(profile.duration_ns)} at {_rate(profile)}"
    threads = set(profile.runs.threads)
    processes = [profile.processes[key] for key in {profile.threads[thread].process for thread in threads}]
    versions = ruby_versions(processes)
    facts += [
        f"{options.mode.value} mode",
        counted(len(threads), "thread") if len(threads) > 1 else "",
        counted(len(processes), "process", "processes") if len(processes) > 1 else "",
        f"Ruby {versions}" if versions else "",
        start_time(profile),
    ]
    return list(filter(None, facts))


def _rate(profile: Profile) -> str:
    """The rate asked for, after the one achieved if that fell well short."""
    asked, ticks, late = 1e9 / profile.header.period_ns, profile.counters[TICKS], profile.counters[LATE]
    if not is_too_late(profile.counters):
        return f"{asked:.5g} Hz"
    return f"{asked * ticks / (ticks + late):.0f} Hz of {asked:.5g}"
