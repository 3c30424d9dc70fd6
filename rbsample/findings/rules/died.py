"""A process crashed, or was killed with work in hand."""

import signal
from collections.abc import Iterator

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import line_of
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.figures import counted, duration
from rbsample.profile.model import Process

_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGILL}
_KILLED_ADVICE = "Look for a timeout in the server's log, and for an out-of-memory kill in the kernel's."
_CRASH_ADVICE = "Read Ruby's crash report in its standard error. A C extension is the usual cause."


def find(look: Look) -> Iterator[Finding]:
    profile = look.profile
    dead = {key: it for key, it in profile.processes.items() if it.exit_code in {*_CRASHES, -signal.SIGKILL}}
    cut_off = {
        key: it
        for key, it in profile.operations.items()
        if it.cut_off and profile.threads[it.thread].process in dead
    }
    crashed = [key for key, it in dead.items() if it.exit_code in _CRASHES]
    if not (cut_off or crashed):
        return
    key = max(cut_off, key=lambda key: cut_off[key].duration_ns, default=0)
    process = dead[profile.threads[cut_off[key].thread].process if key else crashed[0]]
    name, line = cut_off[key].label if key else "", ""
    evidence = [
        f"{counted(len(dead), 'process', 'processes')} died, with {counted(len(cut_off), 'operation')} open."
    ]
    if key:
        instances = SpanIndex(profile.spans).instances(profile.runs)
        stacks = [stack for stack, each in zip(profile.runs.stacks, instances, strict=True) if each == key]
        line = next(filter(None, (line_of(look.charges.of(stack)) for stack in reversed(stacks))), "")
        evidence.append(f"The longest had run for {duration(cut_off[key].duration_ns)}.")
    yield Finding(
        "died",
        f"Process {process.pid} died of {_signal_name(process)}{f' in {quoted(name)}' if name else ''}.",
        evidence,
        _CRASH_ADVICE if process.exit_code in _CRASHES else _KILLED_ADVICE,
        Proof(View.OPERATIONS if key else View.LINES, name, key),
        name,
        line,
        sum(each.duration_ns for each in cut_off.values()),
        is_outage=True,
    )


def _signal_name(process: Process) -> str:
    return signal.Signals(-(process.exit_code or 0)).name
