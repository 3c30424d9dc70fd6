"""Threads queue for a connection."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import MS, commonest, suspects
from rbsample.profile.analysis.operations.activity import Activity

_LEAST_NS = 20 * MS
_ADVICE = "Give the pool a connection for each thread, or keep none while doing other work."
_HOLDING = (Activity.RUBY, Activity.DATABASE, Activity.IO)


def find(look: Look) -> Iterator[Finding]:
    cells = (cell for cell in look.cells if cell.activity is Activity.POOL)
    for suspect in suspects(look, cells, lambda _: None, _LEAST_NS):
        processes, evidence = {cell.process for cell in suspect.cells}, []
        if others := [it for it in look.work if it.process in processes and it.activity in _HOLDING]:
            line = commonest(others, lambda cell: cell.charge.text)[0]
            evidence.append(f"The threads that did not wait were most often at {quoted(line)}.")
        yield suspect.finding("pool_exhausted", "waiting for a connection from a pool", evidence, _ADVICE)
