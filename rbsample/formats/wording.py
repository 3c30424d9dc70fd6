"""Words and figures that formats share."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rbsample.formats.registry import FormatOptions
from rbsample.profile.figures import counted as counted
from rbsample.profile.figures import duration as duration
from rbsample.profile.figures import shortened as shortened
from rbsample.profile.figures import size as size
from rbsample.profile.figures import whole_percent as whole_percent
from rbsample.profile.model import (
    LATE,
    NATIVE_LOST,
    NATIVE_PARTIAL,
    PATHS_LEFT_OUT,
    TAGS_LEFT_OUT,
    TICKS,
    UNLISTED,
    UNORDERED,
    UNTIMED,
    WEIGHTED,
    Process,
    Profile,
)
from rbsample.profile.operations import Operation
from rbsample.profile.text import escape_control_chars

if TYPE_CHECKING:  # which keeps `snapshot` and `stat` quick to start
    from rbsample.profile.analysis.diff.comparison import Measure
    from rbsample.profile.analysis.operations.totals import OperationTotals

CUT_OFF = "cut off"
CUT_OFF_MEANS = "its process died, as at a timeout or an out-of-memory kill, before it could finish"

_TOLERABLY_LATE = 0.05


def title_of(profile: Profile, options: FormatOptions) -> str:
    """What was profiled, and how it was filtered."""
    subject = subject_of(profile, options)
    return f"{subject} [{options.filters}]" if options.filters else subject


def subject_of(profile: Profile, options: FormatOptions) -> str:
    commands = (process.command for process in profile.processes.values())
    return escape_control_chars(options.title) or next(filter(None, commands), "Ruby profile")


def has_times(profile: Profile) -> bool:
    """False if samples came from collapsed text, whose times are made up."""
    return not profile.counters[UNTIMED]


def is_weighted(profile: Profile) -> bool:
    """Whether samples stand for unequal times, so that a format which has only one measure must give time."""
    return has_times(profile) and bool(profile.counters[WEIGHTED])


def has_timeline(profile: Profile) -> bool:
    """False also if samples came summed, as in pprof: their times are true, but their order is made up."""
    return has_times(profile) and not profile.counters[UNORDERED]


def is_too_late(counters: Counter[str]) -> bool:
    return counters[LATE] > _TOLERABLY_LATE * (counters[TICKS] + counters[LATE])


def other_losses(counters: Counter[str]) -> list[str]:
    """What was missed besides late ticks and unreadable samples, if anything."""
    singulars = {
        UNLISTED: "tick with an unreadable list of threads",
        NATIVE_PARTIAL: "sample with native frames missing",
        NATIVE_LOST: "native capture lost",
    }
    return [counted(counters[name], singular, name) for name, singular in singulars.items() if counters[name]]


def limits_met(counters: Counter[str]) -> list[str]:
    sentences = []
    if requests := counters[PATHS_LEFT_OUT]:
        sentences.append(
            f"The limit on path names was met, so the name (other paths) was given to "
            f"{counted(requests, 'request')}."
        )
    if sets := counters[TAGS_LEFT_OUT]:
        sentences.append(
            f"The limit on sets of tags was met, so (too many values) stands for {counted(sets, 'set')}."
        )
    return [f"{each} It starts afresh with each --rotate period." for each in sentences]


def ruby_versions(processes: Iterable[Process]) -> str:
    return ", ".join(sorted({process.ruby_version for process in processes} - {""}))


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return "<0.01%" if 0 < share < 0.01 else f"{share:.{2 if 0 < share < 1 else 1}f}%"


def length_of(operation: Operation) -> str:
    return ("" if operation.is_whole else "> ") + duration(operation.duration_ns)


def median_and_longest(totals: "OperationTotals") -> tuple[str, str]:
    is_bound = any(each.cut_off for each in totals.middle)
    return "> " * is_bound + duration(totals.median_ns), length_of(totals.operations[0])


def cut_off_count(number: int) -> str:
    """What follows the name of an operation."""
    return f" ({number:,} {CUT_OFF})" if number else ""


def rate_of(profile: Profile) -> str:
    """The rate asked for, after the one achieved if that fell well short."""
    asked, ticks, late = 1e9 / profile.header.period_ns, profile.counters[TICKS], profile.counters[LATE]
    if ticks and profile.duration_ns and profile.counters[WEIGHTED]:  # periods of several rates were joined
        return f"{ticks * 1e9 / profile.duration_ns:.1f} Hz on average"
    if not is_too_late(profile.counters):
        return f"{asked:.5g} Hz"
    return f"{asked * ticks / (ticks + late):.0f} Hz of {asked:.5g}"


def amount(value: float, measure: "Measure") -> str:
    """One side of a comparison."""
    return percent(value, 1) if measure.is_share else duration(round(value * 1e9))


def signed_amount(change: float, measure: "Measure") -> str:
    if measure.is_share:
        return f"{100 * change:+.2f} points"
    return ("-" if change < 0 else "+") + amount(abs(change), measure)


def start_time(profile: Profile) -> str:
    start_ns = profile.header.start_unix_ns
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(start_ns // 10**9)) if start_ns else ""
