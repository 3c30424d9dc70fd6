"""Work has stood still for seconds, and still does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.stalls import Stall
from rbsample.findings.suspects import line_of
from rbsample.profile.figures import counted, duration
from rbsample.profile.operations import QUERY_TAG, UNKNOWN_WAIT

_ADVICE = "Give that wait a timeout, and find out why the other side does not answer."
_QUERY_ADVICE = "Ask the database what the query waits for, which is often a lock. Set a statement timeout."
_SLEEP_ADVICE = "Shorten the sleep, or schedule the rest of the work for later."


def find(look: Look) -> Iterator[Finding]:
    groups = defaultdict(list)
    for stall in look.stalls:
        if not stall.is_on_lock:
            groups[operation_of(look, stall), line_of(look.charges.of(stall.stack))].append(stall)
    for (operation, line), stalls in groups.items():
        longest = max(stalls, key=lambda each: each.ns)
        text = longest.text
        if text in ("", UNKNOWN_WAIT):
            text = look.profile.stacks.frames_of(longest.stack)[-1].name
        is_query, pid = longest.tag == QUERY_TAG, look.pid_of(longest.process)
        yield Finding(
            "stuck",
            f"{quoted(operation) if operation else 'The program'} is stuck: it has not moved for "
            f"{duration(longest.ns)}, waiting in {'one query' if is_query else quoted(text)}.",
            [quoted(text)] * is_query + [_extent(look, stalls, pid)],
            _QUERY_ADVICE if is_query else _SLEEP_ADVICE if text == "sleep" else _ADVICE,
            Proof(View.THREADS, operation, longest.instance, pid=pid),
            operation,
            line,
            sum(each.ns for each in stalls),
            is_outage=2 * longest.ns >= look.profile.duration_ns,
        )


def operation_of(look: Look, stall: Stall) -> str:
    return look.profile.operations[stall.instance].label if stall.instance else ""


def _extent(look: Look, stalls: Sequence[Stall], pid: int) -> str:
    text = f"{counted(len(stalls), 'thread')} stood there when last seen, the longest in process {pid}."
    if len(stalls) == 1:
        text = f"One thread of process {pid} still stood there when last seen."
    tids = {look.profile.threads[each.thread].tid for each in stalls}
    threads = look.snapshots[pid].threads if pid in look.snapshots else []
    ages = [
        it.operation.seconds for it in threads if it.tid in tids and it.operation and it.operation.seconds
    ]
    return text + (f" The work began {duration(round(max(ages) * 1e9))} ago." if ages else "")
