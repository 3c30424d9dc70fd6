"""An operation waits long for something other than a database or a lock."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.stalls import LOCKS
from rbsample.findings.suspects import MS, commonest, line_of, suspects, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.operations import CALL_TAG, THREAD, TRANSACTION_TAG, UNKNOWN_WAIT

_LEAST_NS = 100 * MS
_ADVICE = "Cache the answer, make the call in the background, or give it a shorter timeout."
_IN_RUBY = {
    "sleep": ("asleep", "Remove the sleep. If it is a retry's pause, find out what fails."),
    THREAD: ("waiting for another thread", "See what that thread does, with --mode wall --by-thread."),
    "Queue": ("waiting on a Queue", "See what the thread that fills it does, with --mode wall --by-thread."),
    "ConditionVariable": (
        "waiting to be signalled",
        "See what the other threads do, with --mode wall --by-thread.",
    ),
}


def find(look: Look) -> Iterator[Finding]:
    cells = filter(_is_call, look.cells)
    for suspect in suspects(look, cells, lambda cell: line_of(cell.charge), _LEAST_NS):
        text = commonest(suspect.cells, lambda cell: cell.text)[0]
        held = (cell for cell in suspect.cells if TRANSACTION_TAG in dict(look.profile.labels[cell.labels]))
        evidence = ["A database transaction was open meanwhile."] * (2 * time_of(held) > suspect.ns)
        if text in _IN_RUBY:
            doing, advice = _IN_RUBY[text]
            yield suspect.finding("slow_call", doing, evidence, advice, call=text)
            continue
        if text in ("", UNKNOWN_WAIT):
            text = look.profile.stacks.frames_of(commonest(suspect.cells, lambda cell: cell.stack)[0])[
                -1
            ].name
        yield suspect.finding("slow_call", f"waiting for {quoted(text)}", evidence, _ADVICE, call=text)


def _is_call(cell: Cell) -> bool:
    if cell.activity is Activity.DATABASE:
        return cell.tag == CALL_TAG
    return cell.activity is Activity.IO and cell.text not in LOCKS
