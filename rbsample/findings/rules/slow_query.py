"""One query takes long."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import MS, line_of, suspects
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.operations import CALL_TAG, QUERY_TAG

_LEAST_NS = 100 * MS
_ADVICE = "Run EXPLAIN ANALYZE on it. It may lack an index, read too many rows, or wait for a lock."


def find(look: Look) -> Iterator[Finding]:
    cells = (cell for cell in look.cells if cell.activity is Activity.DATABASE and cell.tag != CALL_TAG)
    for suspect in suspects(look, cells, lambda cell: (cell.text, line_of(cell.charge)), _LEAST_NS):
        first = suspect.cells[0]
        if first.tag == QUERY_TAG:
            yield suspect.finding(
                "slow_query", "in one query", [quoted(first.text)], _ADVICE, query=first.text
            )
        else:
            peer = quoted(first.text) if first.text else ""
            yield suspect.finding("slow_query", "waiting for a database", [peer], _ADVICE)
