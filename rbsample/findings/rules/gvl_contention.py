"""Operations are ready to run, but another thread has the GVL."""

import re
from collections import Counter
from collections.abc import Iterator

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import MS, is_much, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.operations.gvl import NOBODY, Holder, by_name
from rbsample.profile.figures import duration, whole_percent

_LEAST_SHARE = 0.25  # of the time of an operation that waits
_LEAST_NS = 20 * MS  # for each of its instances
_PLACE = re.compile(r"(.+?:\d+)(?:, in .*)?")
_ADVICE = "Move that work to another process, or run more workers with fewer threads each."


def find(look: Look) -> Iterator[Finding]:
    ran_ns = time_of(cell for cell in look.work if cell.activity in (Activity.RUBY, Activity.GC))
    starved_ns = time_of(cell for cell in look.work if cell.activity is Activity.CPU_WAIT)
    # A holder that has no CPU keeps the GVL for longer, which is the machine's fault and not its own.
    own_part = ran_ns / (ran_ns + starved_ns or 1)
    victims: Counter[str] = Counter()
    holders: Counter[Holder] = Counter()
    for name, waits in look.gvl_waits.items():
        waits = Counter({it: ns for it, ns in waits.items() if it != NOBODY and not is_collecting(it)})
        instances = {cell.instance for cell in look.cells if cell.operation == name}
        is_often = waits.total() >= _LEAST_SHARE * look.operation_ns[name]
        if is_often and own_part * waits.total() >= _LEAST_NS * len(instances):
            victims[name] = waits.total()
            holders += waits
    if not holders or (not victims.keys() - {""} and look.profile.operations):
        return
    holder, held_ns = by_name(holders)[0]
    # What an operation waits for its own kind is part of the cost of its code.
    own_ns = sum(ns for it, ns in look.gvl_waits.get(holder.name, {}).items() if it.name == holder.name)
    cost_ns = round(own_part * (holders.total() - own_ns * (holder.name in victims) / 2))
    if not is_much(look, cost_ns, cost_ns / look.profile.header.period_ns):
        return
    victim, ns = max(victims.items(), key=lambda pair: (pair[0] not in ("", holder.name), pair[1]))
    share = whole_percent(ns, look.operation_ns[victim])
    subject = f"{quoted(victim)} spends {share} of its" if victim else f"Threads spend {share} of their busy"
    has_most = 2 * held_ns > holders.total()
    mostly, place = ("mostly", _PLACE.fullmatch(holder.line)) if has_most else ("most often", None)
    yield Finding(
        "gvl_contention",
        f"{subject} time waiting for the GVL, which is {mostly} held by {quoted(holder.name)}.",
        [
            f"Threads waited {duration(holders.total())} in all, "
            f"{whole_percent(held_ns, holders.total())} of it for that holder."
        ],
        _ADVICE,
        Proof(View.WAITS, wait=holder.name),
        victim,
        place[1] if place else "",
        cost_ns,
        details={"holder": holder.name},
    )


def is_collecting(holder: Holder) -> bool:
    return holder.line.endswith(", in GC")
