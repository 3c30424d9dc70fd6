"""A flamegraph in SVG, with callers above what they call, coloured by whose code it is."""

from collections import Counter
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.palette import (
    CPU_WAIT,
    LEGEND,
    LegendEntry,
    colour_of,
    is_prominent,
    legend_entry,
)
from rbsample.formats.viewer.svg import Heading, Look, draw
from rbsample.formats.wording import (
    counted,
    duration,
    has_times,
    percent,
    rate_of,
    ruby_versions,
    start_time,
    subject_of,
)
from rbsample.profile.analysis.calltree import Node
from rbsample.profile.analysis.names import line_of, method_of, threads_and_fibers
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import Profile

_ALWAYS_IN_LEGEND = 4  # app, gem, stdlib and C method
_NOTABLE_CPU_WAIT = 0.05


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    weights = Weights(profile.stacks, profile.runs)
    whole_ns = weights.total_ns[0]
    # An estimate of allocations has the times of the GC's sweeping, of which only the shares tell anything.
    shows_times = has_times(profile) and not _is_of_allocations(profile)

    def amount(label: str, ns: int, samples: int) -> str:
        time = f" · {duration(ns)}" if shows_times else ""
        return f"{label} {percent(ns, whole_ns)}{time} · {counted(samples, 'sample')}"

    def look(node: Node) -> Look:
        details = [amount("total", node.total_ns, node.total_samples)]
        if node.self_samples:
            details.append(amount("self", node.self_ns, node.self_samples))
        return Look(colour_of(node.frame), details, is_prominent(node.frame))

    heading = _heading(profile, weights, options)
    draw(out, weights, look, heading, options.min_width, line_of if options.lines else method_of)


def _is_of_allocations(profile: Profile) -> bool:
    return ESTIMATED_ALLOCATIONS in profile.stacks.frames


def _heading(profile: Profile, weights: Weights, options: FormatOptions) -> Heading:
    stacks, whole_ns = profile.stacks, weights.total_ns[0]
    by_leaf: Counter[int] = Counter()
    for stack in set(profile.runs.stacks):
        by_leaf[stacks.leaves[stack]] += weights.self_ns[stack]
    by_entry: Counter[LegendEntry] = Counter()
    for leaf, ns in by_leaf.items():
        by_entry[legend_entry(stacks.frames[leaf])] += ns
    troubles = {
        "unreadable": sum(ns for leaf, ns in by_leaf.items() if stacks.frames[leaf] == UNREADABLE),
        CPU_WAIT.label: by_entry[CPU_WAIT] if by_entry[CPU_WAIT] > _NOTABLE_CPU_WAIT * whole_ns else 0,
    }
    return Heading(
        subject_of(profile, options),
        _facts(profile, weights.total_samples[0], options),
        "Estimated allocations:" if _is_of_allocations(profile) else "Self time:",
        [
            (entry.colour, f"{entry.label} {percent(by_entry[entry], whole_ns)}")
            for index, entry in enumerate(LEGEND)
            if by_entry[entry] or index < _ALWAYS_IN_LEGEND
        ],
        " · ".join(f"{percent(ns, whole_ns)} {trouble}" for trouble, ns in troubles.items() if ns),
        options.filters,
    )


def _facts(profile: Profile, samples: int, options: FormatOptions) -> list[str]:
    facts = [counted(samples, "sample")]
    if not has_times(profile):
        return facts
    facts[0] += f" in {duration(profile.duration_ns)} at {rate_of(profile)}"
    threads = set(profile.runs.threads)
    processes = [profile.processes[key] for key in {profile.threads[thread].process for thread in threads}]
    versions = ruby_versions(processes)
    thread_count, fiber_count = threads_and_fibers(profile, threads)
    facts += [
        "" if _is_of_allocations(profile) else f"{options.mode.value} mode",
        counted(thread_count, "thread") if thread_count > 1 else "",
        counted(fiber_count, "fiber") if fiber_count else "",
        counted(len(processes), "process", "processes") if len(processes) > 1 else "",
        f"Ruby {versions}" if versions else "",
        start_time(profile),
    ]
    return list(filter(None, facts))
