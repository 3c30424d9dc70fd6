"""Work has stood still for seconds, and still does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.stalls import LONG_NS, Stall
from rbsample.findings.suspects import commonest, grouped, line_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.figures import counted, duration
from rbsample.profile.operations import QUERY_TAG, REQUEST, UNKNOWN_WAIT

_NEARLY_ALL = 0.9
_LOOP_ADVICE = "Look for a loop with no way out, or a regular expression that backtracks."
_ADVICE = "Give that wait a timeout, and find out why the other side does not answer."
_QUERY_ADVICE = "Ask the database what the query waits for, which is often a lock. Set a statement timeout."
_SLEEP_ADVICE = "Shorten the sleep, or schedule the rest of the work for later."


def find(look: Look) -> Iterator[Finding]:
    yield from _waiting(look)
    yield from _looping(look)


def _looping(look: Look) -> Iterator[Finding]:
    """A job may well compute for long, but a request that does so in one file will hardly end."""
    operations = look.profile.operations
    running = (cell for cell in look.cells if cell.operation and cell.activity is Activity.RUBY)
    endless = defaultdict(list)
    for key, cells in grouped(running, lambda cell: cell.instance).items():
        it, (_, ns) = (
            operations[key],
            commonest(cells, lambda cell: cell.charge.line and cell.charge.line.path),
        )
        is_long = it.kind == REQUEST and it.unfinished and it.duration_ns >= LONG_NS
        if is_long and ns >= _NEARLY_ALL * look.own_ns[key]:
            endless[it.label, commonest(cells, lambda cell: line_of(cell.charge))[0]].append(key)
    for (name, line), keys in endless.items():
        key = max(keys, key=lambda key: operations[key].duration_ns)
        ns = operations[key].duration_ns
        yield Finding(
            "stuck",
            f"{quoted(name)} is probably stuck in a loop: it has computed for {duration(ns)} without ending.",
            [f"{counted(len(keys), 'such request')} went on when last seen."],
            _LOOP_ADVICE,
            Proof(View.THREADS, name, key),
            name,
            line,
            sum(operations[each].duration_ns for each in keys),
            is_outage=2 * ns >= look.profile.duration_ns,
        )


def _waiting(look: Look) -> Iterator[Finding]:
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
