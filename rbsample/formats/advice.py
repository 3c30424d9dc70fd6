"""What a reader should know before trusting a profile, and which flag would show more."""

from collections import Counter
from itertools import compress

from rbsample.formats.wording import (
    counted,
    duration,
    has_times,
    is_too_late,
    limits_met,
    other_losses,
    percent,
)
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS
from rbsample.profile.model import CPU_WAIT_NS, LATE, MATCHED_NS, TICKS, UNREADABLE_SAMPLES, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import GVL_WAIT, STATE_MASK

_LARGE_CPU_WAIT = 0.1  # of the time that ticks stand for
_SLIGHT_MATCH = 0.05  # of what the filters match in wall mode
_FEW_SAMPLES = 100


def advice_on(profile: Profile, mode: Mode) -> list[str]:
    """The warnings that a command prints beside a profile that it has loaded to show in `mode`."""
    warnings = estimate_warning(profile), cpu_wait_warning(profile), mode_hint(profile, mode)
    return [*filter(None, warnings), *limits_met(profile.counters)]


def warnings_of(profile: Profile, samples: int) -> list[str]:
    """What makes the figures of a report less certain. `samples` is how many it shows."""
    counters, warnings = profile.counters, [estimate_warning(profile), cpu_wait_warning(profile)]
    if 0 < samples < _FEW_SAMPLES:
        warnings.append(
            f"This rests on only {counted(samples, 'sample')}, so a share may be off by "
            f"{100 / samples**0.5:.0f} points. Record for longer, or raise --rate."
        )
    if is_too_late(counters):
        late = percent(counters[LATE], counters[TICKS] + counters[LATE])
        warnings.append(f"{late} of the ticks were late. Times allow for that, but rest on fewer samples.")
    losses = other_losses(counters)
    if counters[UNREADABLE_SAMPLES]:
        losses.insert(0, counted(counters[UNREADABLE_SAMPLES], "unreadable sample"))
    if losses:
        warnings.append(f"The recording has {', '.join(losses)}.")
    return [*filter(None, warnings), *limits_met(counters)]


def estimate_warning(profile: Profile) -> str:
    if ESTIMATED_ALLOCATIONS not in profile.stacks.frames or not (samples := sum(profile.runs.samples)):
        return ""
    return (
        f"Allocations are an estimate, from {counted(samples, 'sample')} in which the collector was "
        f"sweeping. Chance alone may move a share by {100 / samples**0.5:.1f} points. Times are those of the "
        "sweeping, so go by the shares."
    )


def cpu_wait_share(counters: Counter[str], period_ns: int) -> float:
    """Of all threads, whichever of them are shown. Several waiting threads can take it past 1."""
    return counters[CPU_WAIT_NS] / ((counters[TICKS] + counters[LATE]) * period_ns or 1)


def waits_much_for_cpu(profile: Profile) -> bool:
    return cpu_wait_share(profile.counters, profile.header.period_ns) >= _LARGE_CPU_WAIT


def cpu_wait_warning(profile: Profile) -> str:
    if not waits_much_for_cpu(profile):
        return ""
    return (
        f"Threads spent {duration(profile.counters[CPU_WAIT_NS])} of this recording waiting for a CPU: "
        "the machine has more work than cores, or the container is throttled. "
        "That time is under the frame (waiting for a CPU), and --mode cpu leaves it out."
    )


def mode_hint(profile: Profile, mode: Mode) -> str:
    """Points to wall mode where `mode` hides most of what the user is likely to be after."""
    if mode is Mode.WALL or not has_times(profile):
        return ""
    runs, mask = profile.runs, mode.mask(profile.runs)
    shown_ns = sum(compress(runs.durations, mask))
    matched_ns = profile.counters[MATCHED_NS]
    if shown_ns < _SLIGHT_MATCH * matched_ns:
        shown = duration(shown_ns) if shown_ns else "none"
        return (
            f"The filters match {duration(matched_ns)} of threads' time, and --mode {mode.value} counts "
            f"{shown} of it. --mode wall counts waiting threads too."
        )
    if (
        mode is not Mode.ACTIVE
        or len(profile.threads) <= len(profile.processes)
        or not profile.counters[TICKS]
    ):
        return ""  # the default mode shows every wait of a lone thread, and all of another profiler's file
    shown_runs = compress(zip(runs.durations, runs.statuses, strict=True), mask)
    waiting_ns = sum(ns for ns, status in shown_runs if status & STATE_MASK >= GVL_WAIT)
    if 2 * waiting_ns <= shown_ns:
        return ""
    busy = ", and --mode busy all but the idle ones" if profile.operations else ""
    return (
        f"{percent(waiting_ns, shown_ns)} of this profile is waiting, of which the default mode shows one "
        f"thread at a time. --mode wall shows all threads{busy}."
    )
