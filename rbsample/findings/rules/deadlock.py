"""Threads wait for each other. A snapshot proves that, and samples alone can only suggest it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.rules.stuck import operation_of
from rbsample.findings.stacks import locks_held
from rbsample.findings.stalls import Stall
from rbsample.findings.suspects import line_of
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.figures import duration
from rbsample.profile.operations import MUTEX
from rbsample.profile.snapshot import Snapshot
from rbsample.profile.stacks import Stacks

_SHOWN = 3
_ADVICE = "Restart the process. Then take the locks in one order everywhere, or use a single one."


def find(look: Look) -> Iterator[Finding]:
    for snapshot in look.snapshots.values():
        for cycle in snapshot.deadlocks()[:1]:
            yield _proven(look, snapshot, cycle)
    by_process = defaultdict(list)
    for stall in look.stalls:
        is_unproven = look.pid_of(stall.process) not in look.snapshots
        if is_unproven and stall.text == MUTEX and locks_held(look.profile.stacks.frames_of(stall.stack)):
            by_process[stall.process].append(stall)
    for process, stalls in by_process.items():
        # Threads at one place are in a queue, and a lock's holder may be stuck on something else.
        others = (it for it in look.stalls if it.process == process and not it.is_on_lock)
        if len({each.stack for each in stalls}) > 1 and not any(others):
            yield _probable(look, stalls)


def _proven(look: Look, snapshot: Snapshot, cycle: Sequence[int]) -> Finding:
    stacks, numbered = Stacks(), {thread.number: thread for thread in snapshot.threads}
    threads = [numbered[number] for number in cycle]
    lines = [line_of(Charges(stacks).of(stacks.intern(thread.frames))) for thread in threads]
    operations = [thread.operation.name if thread.operation else "" for thread in threads]
    names = [
        quoted(name or f"thread {it.name or it.number}") for name, it in zip(operations, threads, strict=True)
    ]
    evidence = [
        f"{name} waits for {holder} ({quoted(thread.waits_on or MUTEX)})"
        + (f" at {quoted(line)}." if line else ".")
        for name, line, thread, holder in zip(names, lines, threads, [*names[1:], names[0]], strict=True)
    ]
    stalls = [each for each in look.stalls if each.is_on_lock and look.pid_of(each.process) == snapshot.pid]
    who = f"{len(cycle):,} threads wait for each other" if len(cycle) > 1 else "a thread waits for itself"
    return Finding(
        "deadlock",
        f"Process {snapshot.pid} is deadlocked: {who}.",
        evidence[:_SHOWN],
        _ADVICE,
        Proof(View.THREADS, operations[0], pid=snapshot.pid),
        operations[0],
        next(filter(None, lines), ""),
        sum(each.ns for each in stalls),
        is_outage=True,
    )


def _probable(look: Look, stalls: Sequence[Stall]) -> Finding:
    pid, first = look.pid_of(stalls[0].process), stalls[0]
    lines = [line_of(look.charges.of(each.stack)) for each in stalls]
    evidence = [
        f"{quoted(operation_of(look, each) or 'A thread')} has waited {duration(each.ns)}"
        + (f" at {quoted(line)}." if line else ".")
        for each, line in zip(stalls[:_SHOWN], lines, strict=False)
    ]
    return Finding(
        "deadlock",
        f"Process {pid} is probably deadlocked: {len(stalls):,} threads hold a lock and wait for another.",
        evidence,
        _ADVICE,
        Proof(View.THREADS, operation_of(look, first), first.instance, pid=pid),
        operation_of(look, first),
        lines[0],
        sum(each.ns for each in stalls),
        is_outage=True,
    )
