"""Runs the rules, and puts their findings in order."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from rbsample.findings.finding import Finding
from rbsample.findings.look import Look
from rbsample.findings.rules import (
    cpu_starved,
    deadlock,
    died,
    gc_pressure,
    gvl_contention,
    hot_code,
    lock_contention,
    memory_growth,
    n_plus_one,
    pool_exhausted,
    saturated,
    slow_boot,
    slow_call,
    slow_query,
    stuck,
)
from rbsample.profile.analysis.rewriting.allocations import ESTIMATED_ALLOCATIONS
from rbsample.profile.figures import counted, duration
from rbsample.profile.model import TICKS, UNREADABLE_SAMPLES, UNTIMED, Profile
from rbsample.profile.snapshot import Snapshot

_RULES = (
    deadlock,
    died,
    stuck,
    n_plus_one,
    slow_query,
    slow_call,
    hot_code,
    gvl_contention,
    lock_contention,
    pool_exhausted,
    saturated,
    gc_pressure,
    memory_growth,
    cpu_starved,
    slow_boot,
)
# A finding of the first kind says nothing new if one of the others has the same line and operation.
_EXPLAINED_BY = {
    "slow_query": {"n_plus_one"},
    "slow_call": {"n_plus_one", "lock_contention", "pool_exhausted"},
    "hot_code": {"n_plus_one", "stuck"},
}
_SHORTEST_NS = 2 * 10**9
_FEWEST_TICKS = 100
_IDLE = 0.02  # of the profile's length


class Verdict(Enum):
    """The values appear in JSON output."""

    FOUND = "found"
    NOTHING = "nothing_stands_out"
    TOO_SHORT = "too_short"
    UNKNOWN = "unknown"  # the samples are of a kind that the rules can't judge


class Explanation(NamedTuple):
    verdict: Verdict
    summary: str  # a sentence or two, with none of the target's text
    findings: Sequence[Finding] = ()  # the costliest first


def explain(profile: Profile, snapshots: Sequence[Snapshot] = ()) -> Explanation:
    """Of a profile loaded with its times, in wall mode. `snapshots` are of its processes, at its end."""
    if profile.counters[UNTIMED] or ESTIMATED_ALLOCATIONS in profile.stacks.frames:
        return Explanation(
            Verdict.UNKNOWN, "These samples have no times, so nothing can be said of their cost."
        )
    if profile.runs and not (profile.counters[TICKS] or profile.operations):
        return Explanation(
            Verdict.UNKNOWN, "Another profiler's samples don't say who waited for what. Use `report`."
        )
    if profile.unfiltered:
        return Explanation(Verdict.UNKNOWN, "The samples were filtered, so their shares would mislead.")
    look = Look(profile, snapshots)
    findings = sorted((each for rule in _RULES for each in rule.find(look)), key=lambda it: _rank(look, it))
    findings = [each for at, each in enumerate(findings) if not _is_repetition(each, findings, at)]
    length, ticks = duration(profile.duration_ns), profile.counters[TICKS] or sum(profile.runs.samples)
    if findings:
        return Explanation(Verdict.FOUND, f"{counted(len(findings), 'finding')} in {length}.", findings)
    if profile.duration_ns < _SHORTEST_NS or ticks < _FEWEST_TICKS or not profile.runs:
        summary = f"Too short a look to tell: {counted(ticks, 'tick')} in {length}. Watch for longer."
        return Explanation(Verdict.TOO_SHORT, summary)
    if 2 * profile.counters[UNREADABLE_SAMPLES] > sum(profile.runs.samples):
        return Explanation(Verdict.UNKNOWN, "Most samples were unreadable, so nothing can be said.")
    if look.busy_ns < _IDLE * profile.duration_ns:
        return Explanation(Verdict.NOTHING, f"Nothing stands out in {length}, in which Ruby was nearly idle.")
    return Explanation(Verdict.NOTHING, f"Nothing stands out in {length}.")


def _rank(look: Look, finding: Finding) -> tuple[bool, float]:
    """Time and memory are compared as shares: of all busy time, and of the largest process."""
    if finding.cost_bytes:
        return True, -min(1, finding.cost_bytes / max(each.resident_bytes for each in look.profile.gc))
    return not finding.is_outage, -finding.cost_ns / max(1, look.busy_ns)


def _is_repetition(finding: Finding, findings: Sequence[Finding], at: int) -> bool:
    on_line = [each for each in findings if each.line == finding.line and each is not finding]
    if finding.kind == "lock_contention" and any(each.kind == "deadlock" for each in findings):
        return True
    if any(
        it.kind in _EXPLAINED_BY.get(finding.kind, ()) and it.operation == finding.operation for it in on_line
    ):
        return True
    # Code that holds the GVL and the waits for it are two sides of one thing. The waits say more where
    # they are another operation's.
    if finding.kind == "hot_code" and not finding.operation:
        return any(each.kind == "gvl_contention" for each in on_line)
    earlier = (each for each in findings[:at] if each.line == finding.line and each.operation)
    return finding.kind == "gvl_contention" and any(each.operation == finding.operation for each in earlier)
