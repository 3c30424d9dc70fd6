"""Cutting a profile down."""

import re
import shlex
from array import array
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from rbsample.errors import UsageError
from rbsample.profile.analysis.names import process_name, thread_name, thread_names
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS, AllocationSites
from rbsample.profile.analysis.rewriting.folding import BlamingRewriter, Rewriter, StackPattern
from rbsample.profile.analysis.runs import between, kept, shift
from rbsample.profile.frames import UNREADABLE, Frame, Kind
from rbsample.profile.gc import readings_between
from rbsample.profile.model import Labels, Profile
from rbsample.profile.modes import ALLOCATIONS, Mode, sample_state
from rbsample.profile.operations import OPERATION_TAG, Operation
from rbsample.profile.samples import Runs
from rbsample.profile.text import clock_time, escape_control_chars

LONGEST_SECONDS = 1e9


@dataclass(frozen=True)
class Selection:
    """Which samples to keep and how to show them. A sample must pass each field, by any of its values."""

    mode: Mode = Mode.ACTIVE
    thread: tuple[str, ...] = ()  # names, which may hold * and ?; OS thread ids; or values of thread_names()
    process: tuple[int, ...] = ()  # pids
    where: Labels = ()  # each key must have one of the values given for it
    focus: tuple[str, ...] = ()  # regular expressions, sought in each frame's name and file
    ignore: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    app_only: bool = False
    from_seconds: float = 0
    to_seconds: float | None = None
    by_thread: bool = False
    by_process: bool = False
    by_tag: tuple[str, ...] = ()
    blame: bool = False
    state: tuple[str, ...] = ()  # of STATE_NAMES
    operation: tuple[str, ...] = ()  # an instance's key, its detail or a word of that, or a name
    allocations: bool = False  # only the samples that stand for allocations, whatever the mode
    # Only a loader applies these.
    service: tuple[str, ...] = ()  # names, which may hold * and ?; or apps
    from_unix_ns: int | None = None  # in place of from_seconds
    to_unix_ns: int | None = None

    def __post_init__(self) -> None:
        for option, patterns in (("focus", self.focus), ("ignore", self.ignore), ("hide", self.hide)):
            for pattern in patterns:
                try:
                    re.compile(pattern)
                except (re.error, OverflowError, RecursionError) as error:
                    raise UsageError(
                        f"--{option} '{escape_control_chars(pattern)}' is not a regular expression: {error}",
                        "Put a backslash before each of ( ) [ ] * + ? that stands for itself.",
                    ) from None
        for option, seconds in (("from", self.from_seconds), ("to", self.to_seconds)):
            if seconds is not None and not 0 <= seconds <= LONGEST_SECONDS:
                raise UsageError(
                    f"--{option} takes seconds since the start of the recording, not {seconds:g}"
                )
        if self.to_seconds is not None and self.to_seconds <= self.from_seconds:
            raise UsageError(f"--to {self.to_seconds:g} is not later than --from {self.from_seconds:g}")
        if self.from_unix_ns and self.to_unix_ns and self.to_unix_ns <= self.from_unix_ns:
            raise UsageError(
                f"--to {clock_time(self.to_unix_ns)} is not later than --from {clock_time(self.from_unix_ns)}"
            )

    @property
    def has_clock_times(self) -> bool:
        return bool(self.from_unix_ns or self.to_unix_ns)

    def admits_service(self, name: str) -> bool:
        return any(fnmatchcase(name, each) or name.rpartition("-")[0] == each for each in self.service)

    @property
    def span_ns(self) -> tuple[int, int | None]:
        to_ns = None if self.to_seconds is None else round(self.to_seconds * 1e9)
        return round(self.from_seconds * 1e9), to_ns

    @property
    def mode_name(self) -> str:
        return f"{ALLOCATIONS} (an estimate)" if self.allocations else self.mode.value

    @property
    def has_filters(self) -> bool:
        """Whether it asks for particular samples, other than by mode and time."""
        return bool(self.thread or self.where or self.focus or self.state or self.operation)

    @property
    def description(self) -> str:
        """The filters as their flags, for a title. Formats tell the mode in their own way."""
        values = {
            "service": self.service,
            "operation": self.operation,
            "where": map("=".join, self.where),
            "process": map(str, self.process),
            "thread": self.thread,
            "state": self.state,
            "focus": self.focus,
            "ignore": self.ignore,
            "hide": self.hide,
            "from": [f"{self.from_seconds:g}"] if self.from_seconds else [],
            "to": [] if self.to_seconds is None else [f"{self.to_seconds:g}"],
        }
        for flag, unix_ns in (("from", self.from_unix_ns), ("to", self.to_unix_ns)):
            if unix_ns:
                values[flag] = [clock_time(unix_ns)]
        flags = [f"--{flag} {shlex.quote(value)}" for flag, given in values.items() for value in given]
        flags += [f"--mode {self.mode_name}"] if self.allocations else []
        flags += ["--blame"] if self.blame else ["--app-only"] if self.app_only else []
        return escape_control_chars(" ".join(flags))


EVERYTHING = Selection(mode=Mode.WALL)


def select(profile: Profile, selection: Selection) -> Profile:
    """The part of `profile` that `selection` keeps. Its times count from the start of that part."""
    selector = Selector(profile, selection)
    selected = selector.select()
    selected.operations = selector.operations()
    selected.spans = [span for span in profile.spans if span.operation in selected.operations]
    if selection.process:
        selected.gc = [
            each for each in profile.gc if profile.processes[each.process].pid in selection.process
        ]
        selected.servers = [
            each for each in profile.servers if profile.processes[each.process].pid in selection.process
        ]
    if selection.mode is Mode.WALL and (selection.has_filters or selection.ignore):
        runs = between(
            kept(profile.runs, Mode.WALL.mask(profile.runs)), *selection.span_ns
        )  # a copy, to crop
        selected.unfiltered = replace(profile, runs=runs)
    return crop(selected, selection)


def crop(profile: Profile, selection: Selection) -> Profile:
    """Make `profile`, whose runs all lie in the selected span of time, begin and end with that span."""
    if profile.unfiltered:
        crop(profile.unfiltered, selection)
    from_ns, to_ns = selection.span_ns
    end_ns = profile.duration_ns if to_ns is None else min(profile.duration_ns, to_ns)
    profile.duration_ns = max(0, end_ns - from_ns)
    shift(profile.runs, -from_ns)
    if profile.header.start_unix_ns:
        profile.header = profile.header._replace(start_unix_ns=profile.header.start_unix_ns + from_ns)
    if from_ns or to_ns is not None:
        _crop_timelines(profile, from_ns, end_ns)
    return profile


def _crop_timelines(profile: Profile, from_ns: int, end_ns: int) -> None:
    profile.processes = {
        key: (each._replace(end_ns=None) if (each.end_ns or 0) > end_ns else each).shifted(-from_ns)
        for key, each in profile.processes.items()
    }
    profile.gc = [
        each._replace(time_ns=each.time_ns - from_ns)
        for each in readings_between(profile.gc, from_ns, end_ns)
    ]
    profile.servers = [
        each._replace(time_ns=each.time_ns - from_ns)
        for each in profile.servers
        if from_ns <= each.time_ns <= end_ns
    ]
    profile.operations = {
        key: each._replace(
            start_ns=max(each.start_ns, from_ns) - from_ns,
            end_ns=min(each.end_ns, end_ns) - from_ns,
            began_earlier=each.began_earlier or each.start_ns < from_ns,
            unfinished=each.unfinished or each.end_ns > end_ns,
            cut_off=each.cut_off and each.end_ns <= end_ns,
            allocated=each.allocated if from_ns <= each.start_ns and each.end_ns <= end_ns else None,
        )
        for key, each in profile.operations.items()
        if each.start_ns < end_ns and each.end_ns > from_ns
    }
    profile.spans = [
        span._replace(
            start_ns=max(span.start_ns, from_ns) - from_ns, end_ns=min(span.end_ns, end_ns) - from_ns
        )
        for span in profile.spans
        if span.start_ns < end_ns and span.end_ns > from_ns and span.operation in profile.operations
    ]


class Selector:
    """Selects again and again from a profile that may be growing, and examines each stack only once."""

    def __init__(self, source: Profile, selection: Selection) -> None:
        self._source = source
        self._selection = selection
        self._focus = StackPattern(source.stacks, selection.focus)
        self._ignore = StackPattern(source.stacks, selection.ignore)
        self._sites = AllocationSites(source.stacks) if selection.allocations else None
        self._adds_roots = (
            selection.by_process or selection.by_thread or bool(selection.by_tag or self._sites)
        )
        self._rewriter: Rewriter | BlamingRewriter | None = None
        if selection.blame:
            self._rewriter = BlamingRewriter(source.stacks, selection.hide)
        elif self._adds_roots or selection.hide or selection.app_only:
            self._rewriter = Rewriter(source.stacks, selection.hide, selection.app_only)
        self.stacks = self._rewriter.stacks if self._rewriter else source.stacks  # those of every result

    def select(self, runs: Runs | None = None) -> Profile:
        """The profile of what is kept of `runs`, which are some of the source's; by default all."""
        source, selection = self._source, self._selection
        notes = list(source.notes)
        runs = source.runs if runs is None else runs
        runs = between(kept(runs, selection.mode.mask(runs)), *selection.span_ns)
        if self._sites:
            runs = self._sites.select(runs)
        if selection.thread or selection.process:
            threads = self._wanted_threads()
            runs = kept(runs, [thread in threads for thread in runs.threads])
        if selection.operation:
            keys = {key for key, each in source.operations.items() if self._wants_instance(key, each)}
            runs = kept(runs, [key in keys for key in SpanIndex(source.spans).instances(runs)])
        if selection.state:
            pairs = list(zip(runs.stacks, runs.statuses, strict=True))
            in_state = {pair: self._wants_state(*pair) for pair in set(pairs)}
            runs = kept(runs, [in_state[pair] for pair in pairs])
        if selection.where:
            wanted = {labels: self._wants_labels(source.labels[labels]) for labels in set(runs.labels)}
            runs = kept(runs, [wanted[labels] for labels in runs.labels])
        if selection.focus:
            matches = self._focus.matches()
            notes += self._unreadable_note(runs, matches)
            runs = kept(runs, [matches[stack] for stack in runs.stacks])
        if selection.ignore:
            matches = self._ignore.matches()
            runs = kept(runs, [not matches[stack] for stack in runs.stacks])
        if self._rewriter:
            runs.stacks[:] = array("I", map(self._rewriter.copy, runs.stacks, self._roots(runs)))
        return replace(source, stacks=self.stacks, runs=runs, notes=notes)

    def operations(self) -> dict[int, Operation]:
        """The source's instances, without those that the filters rule out as a whole."""
        selection, source = self._selection, self._source
        names = {value for key, value in selection.where if key == OPERATION_TAG}
        if not names <= {each.label for each in source.operations.values()}:
            names = set()  # they are the values of a --tag of that name
        threads = self._wanted_threads() if selection.thread or selection.process else source.threads
        elsewhere = {span.operation for span in source.spans if span.thread in threads}
        return {
            key: each
            for key, each in source.operations.items()
            if each.thread in threads or key in elsewhere
            if not names or each.label in names
            if not selection.operation or self._wants_instance(key, each)
        }

    def _wants_instance(self, key: int, operation: Operation) -> bool:
        names = str(key), f"#{key}", operation.label, operation.detail
        words = operation.detail.split()
        return any(
            wanted in names or (wanted in words and not wanted.isdecimal())
            for wanted in self._selection.operation
        )

    def _wants_state(self, stack: int, status: int) -> bool:
        stacks = self._source.stacks
        state, wanted = sample_state(status, stacks.frames[stacks.leaves[stack]]), self._selection.state
        return state in wanted or (state in ("waiting", "idle") and "blocked" in wanted)

    def _unreadable_note(self, runs: Runs, matches: bytearray) -> list[str]:
        frames, leaves = self._source.stacks.frames, self._source.stacks.leaves
        lost = {s for s in set(runs.stacks) if not matches[s] and frames[leaves[s]] == UNREADABLE}
        samples = sum(count for stack, count in zip(runs.stacks, runs.samples, strict=True) if stack in lost)
        return (
            [f"--focus leaves out unreadable samples ({samples:,}), which may have matched"] if lost else []
        )

    def _wanted_threads(self) -> set[int]:
        patterns, pids = self._selection.thread, self._selection.process
        names = thread_names(self._source)
        return {
            key
            for key, thread in self._source.threads.items()
            if not pids or self._source.processes[thread.process].pid in pids
            if not patterns
            or any(
                pattern in (thread.name, str(thread.tid), names[key], thread.fiber and thread_name(thread))
                or fnmatchcase(thread.name, pattern)
                for pattern in patterns
            )
        }

    def _wants_labels(self, labels: Labels) -> bool:
        where = self._selection.where
        return {key for key, _ in where} == {key for key, value in labels if (key, value) in where}

    def _roots(self, runs: Runs) -> list[int]:
        """For each run, the stack of group frames that goes beneath its own."""
        if not self._adds_roots:
            return [0] * len(runs)
        source, selection = self._source, self._selection
        threads = thread_names(source)
        roots, base = {}, self.stacks.intern([ESTIMATED_ALLOCATIONS] if self._sites else [])
        for thread, labels in dict.fromkeys(zip(runs.threads, runs.labels, strict=True)):
            names = []
            if selection.by_process:
                names.append(process_name(source.processes[source.threads[thread].process]))
            if selection.by_thread:
                described = source.threads[thread]  # a fiber counts with its thread
                names.append(thread_name(described) if described.fiber else threads[thread])
            tags = dict(source.labels[labels])
            names += [f"{key}={tags[key]}" if key in tags else f"(no {key})" for key in selection.by_tag]
            roots[thread, labels] = self.stacks.intern(
                (Frame(escape_control_chars(name), kind=Kind.GROUP) for name in names), base
            )
        return [roots[pair] for pair in zip(runs.threads, runs.labels, strict=True)]
