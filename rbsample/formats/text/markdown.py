"""A report of at most 80 lines, to paste into a ticket. It states only what was measured."""

from collections import Counter
from dataclasses import replace
from heapq import nlargest
from typing import BinaryIO

from rbsample.findings.explanation import Verdict, explain
from rbsample.formats.advice import warnings_of
from rbsample.formats.registry import FormatOptions
from rbsample.formats.text.dependencies import ranking_table
from rbsample.formats.text.findings import findings_markdown
from rbsample.formats.text.markup import code, section, table
from rbsample.formats.text.waits import held_by, server_sentences
from rbsample.formats.wording import (
    CUT_OFF,
    counted,
    cut_off_count,
    duration,
    has_times,
    length_of,
    median_and_longest,
    percent,
    rate_of,
    ruby_versions,
    size,
    start_time,
    subject_of,
)
from rbsample.profile.analysis.calltree import CallTree, Node
from rbsample.profile.analysis.memory_growth import find_memory_growth
from rbsample.profile.analysis.names import name_and_place, threads_and_fibers
from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.operations.dependencies import dependencies
from rbsample.profile.analysis.operations.gvl import by_name
from rbsample.profile.analysis.operations.spec_files import by_spec_file
from rbsample.profile.analysis.operations.totals import Costs, Instance, OperationAnalysis
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.analysis.runs import kept
from rbsample.profile.analysis.servers import server_totals
from rbsample.profile.analysis.tables import Table
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.gc import UNKNOWN, GcInterval, gc_intervals
from rbsample.profile.model import TICKS, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import ACTIVE, RUNNING, STATE_MASK, is_idle

# Rows of each section. The app's lines and the steps of the path get fewer where others need the room.
_NAMES, _INSTANCES, _LINES, _METHODS, _STEPS, _PROCESSES, _WARNINGS = 5, 3, 8, 8, 10, 3, 6
_WAITS, _FILES = 4, 3
_MOST_LINES, _HEADINGS_BETWEEN = 80, 8
_BRANCH = 0.05


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    out.writelines(f"{line}\n".encode() for line in _Report(profile, options).lines())


class _Report:
    def __init__(self, profile: Profile, options: FormatOptions) -> None:
        self._options = options
        self._operations = OperationAnalysis(profile)
        self._explanation = explain(profile, options.snapshots) if options.findings else None
        self._growth = find_memory_growth(profile)
        mask, self._what_counts = _counted(profile, options.mode)
        self._profile = replace(profile, runs=kept(profile.runs, mask))
        self._weights = Weights(profile.stacks, self._profile.runs)
        self._whole_ns = self._weights.total_ns[0]
        self._is_estimate = ESTIMATED_ALLOCATIONS in profile.stacks.frames
        self._shows_time = has_times(profile) and not self._is_estimate
        self._unit = "Time" if self._shows_time else "Samples"

    def lines(self) -> list[str]:
        above = [
            *self._heading(),
            *section("Findings", self._findings()),
            *section(
                "Where the time went", [*self._activities(), *self._dependencies(), *self._waited_behind()]
            ),
            *(section("Operations", self._slowest()) or section("Costliest methods", self._methods())),
        ]
        below = [*section("Memory", self._memory()), *section("Warnings", self._warnings())]
        room = _MOST_LINES - len(above) - len(below) - _HEADINGS_BETWEEN
        lines = self._costliest_lines(min(_LINES, room // 2))
        return [
            *above,
            *section("The app's costliest lines", lines),
            *section("Hottest call path", self._hottest_path(min(_STEPS, room - room // 2))),
            *below,
        ]

    def _findings(self) -> list[str]:
        explanation = self._explanation
        if not explanation or explanation.verdict is Verdict.UNKNOWN or not self._has_states():
            return []
        return findings_markdown(explanation, self._options)

    def _amount(self, ns: int) -> list[str]:
        """A share, and the time or samples that it stands for."""
        profile = self._profile
        amount = duration(ns) if self._shows_time else f"{round(ns / profile.header.period_ns):,}"
        return [percent(ns, self._whole_ns), amount]

    def _heading(self) -> list[str]:
        profile, options = self._profile, self._options
        facts = [counted(self._weights.total_samples[0], "sample")]
        if has_times(profile):
            facts[0] += f" in {duration(profile.duration_ns)} at {rate_of(profile)}"
            threads, fibers = threads_and_fibers(profile, profile.threads)
            facts += [
                counted(threads, "thread") + f" with {counted(fibers, 'fiber')}" * bool(fibers),
                counted(len(profile.processes), "process", "processes"),
            ]
        if versions := ruby_versions(profile.processes.values()):
            facts.append(f"Ruby {code(versions)}")
        if start := start_time(profile):
            facts.append(f"from {start}")
        return [
            f"# Profile of {code(subject_of(profile, options))}",
            "",
            f"- Recorded: {', '.join(facts)}.",
            f"- Filters: {code(options.filters, 1000) or 'none'}.",
            *([f"- Counted: {self._what_counts}, {duration(self._whole_ns)} in all."] * self._has_states()),
        ]

    def _has_states(self) -> bool:
        """Most other profilers' files don't say whether a thread ran or waited."""
        profile = self._profile
        if self._is_estimate:
            return False
        return bool(profile.counters[TICKS]) or any(
            each & STATE_MASK != RUNNING for each in profile.runs.statuses
        )

    def _activities(self) -> list[str]:
        if not self._has_states() or not self._whole_ns:
            return []
        times = Activities(self._profile).times(self._profile.runs)
        rare = Activity.POOL, Activity.CPU_WAIT, Activity.IDLE
        shown = [each for each in Activity if times[each] or each not in rare]
        words = {Activity.IO: "other I/O, sleeps and locks"}
        rows = ([words.get(each, each.value), *self._amount(times[each])] for each in shown)
        return table(["Spent on", "Share", "Time"], "<>>", rows)

    def _dependencies(self) -> list[str]:
        ranked = dependencies(self._profile) if self._has_states() else []
        rows = ranking_table(ranked, _WAITS, self._whole_ns)
        return ["", *rows] if rows else []

    def _waited_behind(self) -> list[str]:
        """The fullest server, and the longest holder of the GVL."""
        gvl = self._operations.gvl
        items = [" ".join(server_sentences(each, gvl, code)) for each in server_totals(self._profile)[:1]]
        for holder, ns in by_name(gvl.of())[: self._shows_time]:
            items.append(f"{duration(ns)} waiting for the GVL, {held_by(holder, code)}.")
        return ["", *(f"- {item}" for item in items)] if items else []

    def _spec_files(self) -> list[str]:
        files = by_spec_file(self._operations.instances)[:_FILES]
        rows = [[code(each.name), f"{each.seen:,}", duration(each.total_ns)] for each in files]
        return [*table(["Spec file", "Seen", "Total"], "<>>", rows), ""] if rows else []

    def _slowest(self) -> list[str]:
        analysis = self._operations
        if not analysis.instances or self._is_estimate:
            return []
        names = []
        for each in analysis.by_name()[:_NAMES]:
            activity, ns = each.times.most_common(1)[0]
            times = duration(each.total_ns), *median_and_longest(each)
            name = code(each.name) + cut_off_count(each.cut_off)
            names.append([name, f"{each.seen:,}", *times, f"{activity.value} {percent(ns, each.total_ns)}"])
        instances = []
        for instance in analysis.slowest(_INSTANCES, most_of_a_name=1):
            operation, costs = instance.operation, analysis.costs([instance])
            name = f"{instance.key}: {code(operation.detail or operation.label)}"
            name += f" ({CUT_OFF})" * operation.cut_off
            instances.append(
                [
                    name,
                    length_of(operation),
                    _costliest(costs.lines),
                    self._longest_wait(instance, costs),
                ]
            )
        return [
            *table(["Operation", "Seen", "Total", "Median", "Longest", "Mostly"], "<>>>><", names),
            "",
            *self._spec_files(),
            *table(
                ["Slowest instance", "Duration", "Costliest line", "Costliest query, call or wait"],
                "<><<",
                instances,
            ),
            "",
            "Operations are sampled, so short ones are often missed.",
        ]

    def _longest_wait(self, instance: Instance, costs: Costs) -> str:
        outside = costs.queries + costs.calls + costs.waits
        for holder, ns in by_name(self._operations.gvl.of(instance.runs))[:1]:
            if ns > max(outside.values(), default=0):
                return f"the GVL, {held_by(holder, code)} ({duration(ns)})"
        return _costliest(outside)

    def _methods(self) -> list[str]:
        rows = [
            [
                *self._amount(row.self_ns),
                percent(row.total_ns, self._whole_ns),
                code(name_and_place(row.frame)),
            ]
            for row in Table(self._profile.stacks, self._profile.runs).rows()[:_METHODS]
            if row.self_ns
        ]
        return table(["Self", self._unit, "Total", "Method"], ">>><", rows) if rows else []

    def _costliest_lines(self, most: int) -> list[str]:
        profile, charges = self._profile, Charges(self._profile.stacks)
        times: Counter[str] = Counter()
        sources = {}
        for stack in sorted(set(profile.runs.stacks)):
            charge = charges.of(stack)
            times[charges.text_of(stack)] += self._weights.self_ns[stack]
            if (line := charge.line) and 0 < line.line <= len(source := profile.sources.get(line.path, [])):
                sources[charge.text] = source[line.line - 1]
        rows = [
            [*self._amount(ns), code(text), code(sources.get(text, ""))]
            for text, ns in times.most_common(most)
        ]
        if not sources:
            return table(["Share", self._unit, "Line"], ">><", (row[:3] for row in rows)) if rows else []
        return table(["Share", self._unit, "Line", "Source"], ">><<", rows)

    def _hottest_path(self, most: int) -> list[str]:
        tree, path = CallTree(self._weights), []
        node = tree.root()
        while (callees := tree.children(node)) and callees[0].total_ns >= node.self_ns:
            path.append(node := callees[0])
        lines: list[str] = []
        before, interest = -1, {index: _interest(path, index) for index in range(len(path))}
        for index in sorted(
            nlargest(most, filter(lambda index: any(interest[index]), interest), key=interest.__getitem__)
        ):
            share, amount = self._amount(path[index].total_ns)
            skipped = f", {counted(index - before - 1, 'frame')} further in" if index - before > 1 else ""
            lines.append(
                f"{len(lines) + 1}. {code(name_and_place(path[index].frame))}: {share} ({amount}){skipped}"
            )
            before = index
        return lines

    def _memory(self) -> list[str]:
        by_process = gc_intervals(self._profile.gc)
        largest = nlargest(_PROCESSES, by_process, key=lambda key: _peak(by_process[key]))
        lines = [
            f"- Process {self._profile.processes[key].pid}: {_memory_of(by_process[key])}." for key in largest
        ]
        growth = self._growth
        leaders = dict.fromkeys(growth.operations[: bool(self._profile.operations)] + growth.lines[:1])
        if leaders and growth.is_telling:
            shares = (
                f"{code(name)} ({size(resident)} resident, {size(malloc)} of malloc)"
                for name, resident, malloc in leaders
            )
            lines[_PROCESSES - 1 :] = [f"- Most of the rises, by estimate: {', '.join(shares)}."]
        return lines

    def _warnings(self) -> list[str]:
        profile = self._profile
        warnings = warnings_of(profile, self._weights.total_samples[0])
        warnings += (code(note, 400) for note in profile.notes)
        if len(warnings) > _WARNINGS:
            warnings[_WARNINGS - 1 :] = [f"And {len(warnings) - _WARNINGS + 1} more notes."]
        return [f"- {warning}" for warning in warnings]


def _counted(profile: Profile, mode: Mode) -> tuple[bytes, str]:
    """Which runs count, and that in words. The default mode alone would hide most waits of requests."""
    runs = profile.runs
    if mode is not Mode.ACTIVE:
        return mode.mask(runs), f"the samples of `--mode {mode.value}`"
    if all(mask := mode.mask(runs)):
        return mask, "every sample"
    if profile.operations:
        return Mode.BUSY.mask(runs), "threads that were in an operation, running or waiting for the GVL"
    return (
        bytes(bool(status & ACTIVE) or not is_idle(status) for status in runs.statuses),
        "threads that were running or waiting for the GVL, and the last to run while none did",
    )


def _costliest(times: Counter[str]) -> str:
    return "".join(f"{code(text)} ({duration(ns)})" for text, ns in times.most_common(1))


def _interest(path: list[Node], index: int) -> tuple[bool, bool, int]:
    """The end of a path tells most, then the app's frames, then those at which much time branches off."""
    branching_ns = path[index].total_ns - path[min(index + 1, len(path) - 1)].total_ns
    is_much = branching_ns >= _BRANCH * path[0].total_ns
    return index >= len(path) - 2, origin_of(path[index].frame) is Origin.APP, branching_ns * is_much


def _peak(intervals: list[GcInterval]) -> int:
    return max(reading.resident_bytes for each in intervals for reading in each)


def _memory_of(intervals: list[GcInterval]) -> str:
    first, last = intervals[0].before, intervals[-1].after
    seconds = sum(each.duration_ns for each in intervals) / 1e9
    facts = []
    if UNKNOWN not in (first.resident_bytes, last.resident_bytes):
        start, end = size(first.resident_bytes), size(last.resident_bytes)
        facts.append(
            f"resident {start} at the start, {size(_peak(intervals))} at the peak and {end} at the end"
        )
    if UNKNOWN not in (first.live_objects, last.live_objects):
        most = max(reading.live_objects for each in intervals for reading in each)
        facts.append(f"{first.live_objects:,} to {last.live_objects:,} live objects and {most:,} at most")
    if last.allocated_objects != UNKNOWN:
        facts.append(
            f"{sum(each.allocated_objects for each in intervals) / seconds:,.0f} allocations a second"
        )
    if last.minor_collections != UNKNOWN:
        minor, major = (
            sum(i.minor_collections for i in intervals),
            sum(i.major_collections for i in intervals),
        )
        facts.append(f"{minor:,} minor and {major:,} major collections")
    if last.gc_time_ns != UNKNOWN:
        facts.append(f"{duration(sum(i.after.gc_time_ns - i.before.gc_time_ns for i in intervals))} in GC")
    return ", ".join(facts)
