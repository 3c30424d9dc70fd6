"""Threads queue for a lock."""

from collections.abc import Iterator
from functools import cache

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.stalls import LOCKS
from rbsample.findings.suspects import MS, Suspect, commonest, line_of, suspects, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.operations import MUTEX

_LEAST_NS = 20 * MS
_LEAST_OF_HOLDING = 0.2
_ADVICE = "Hold the lock for less: move I/O and slow work out of it, or use a lock for each key."
_LOADING_ADVICE = "Load that code at boot, as with config.eager_load."


def find(look: Look) -> Iterator[Finding]:
    cells = (cell for cell in look.cells if cell.activity is Activity.IO and cell.text in LOCKS)
    for suspect in suspects(look, cells, lambda cell: line_of(cell.charge), _LEAST_NS):
        if (text := commonest(suspect.cells, lambda cell: cell.text)[0]) != MUTEX:
            yield suspect.finding("lock_contention", f"waiting for the lock of {text}", [], _LOADING_ADVICE)
            continue
        holders = _holders(look, suspect)
        at_work = [cell for cell in holders if cell.activity not in (Activity.GVL, Activity.CPU_WAIT)]
        if time_of(at_work) < _LEAST_OF_HOLDING * time_of(holders):
            continue  # any lock is held for long by a thread that can't run
        line = commonest(at_work, lambda cell: cell.charge.text)[0] if at_work else ""
        evidence = [f"Its holder was most often at {quoted(line)}."] * bool(line)
        yield suspect.finding("lock_contention", "waiting for a lock", evidence, _ADVICE)


def _holders(look: Look, suspect: Suspect) -> list[Cell]:
    """The samples of threads that had got past the very call at which the others waited."""
    stacks, processes = look.profile.stacks, {cell.process for cell in suspect.cells}
    door = stacks.frame_ids(commonest(suspect.cells, lambda cell: cell.stack)[0])[-2:]

    @cache
    def is_inside(stack: int) -> bool:
        frames = [each for each in stacks.frame_ids(stack) if stacks.frames[each] != WAITING_FOR_CPU]
        return any(frames[at : at + 2] == door for at in range(len(frames) - 2))

    return [cell for cell in look.work if cell.process in processes and is_inside(cell.stack)]
