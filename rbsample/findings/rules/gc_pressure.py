"""The collector takes much of the time."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.rules.gvl_contention import is_collecting
from rbsample.findings.suspects import commonest, grouped, is_much, line_of, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.figures import counted, duration, whole_percent
from rbsample.profile.gc import UNKNOWN, gc_intervals

_LEAST_OF_RUNNING = 0.25
_LEAST_OF_LIFE = 0.03
_ADVICE = "Allocate less there: reuse strings and buffers, and load fewer records at a time."


def find(look: Look) -> Iterator[Finding]:
    running = (cell for cell in look.cells if cell.activity in (Activity.RUBY, Activity.GC))
    pressed = {
        key: it for key, it in grouped(running, lambda cell: cell.process).items() if _is_pressed(look, it)
    }
    cells = [cell for each in pressed.values() for cell in each if cell.activity is Activity.GC]
    ns, running_ns, processes = time_of(cells), sum(map(time_of, pressed.values())), set(pressed)
    if not is_much(look, ns, sum(cell.samples for cell in cells)):
        return
    waits_ns = sum(ns for each in look.gvl_waits.values() for it, ns in each.items() if is_collecting(it))
    (operation, line), most_ns = commonest(cells, lambda cell: (cell.operation, line_of(cell.charge)))
    summary = f"The garbage collector takes {whole_percent(ns, running_ns)} of the time in which Ruby runs"
    evidence = [f"{duration(ns)} in GC{_counts(look, processes)}."]
    if 4 * most_ns < ns:
        operation = line = ""
    elif line:
        evidence.append(f"{whole_percent(most_ns, ns)} of that began on this line.")
    summary += f", most often in {quoted(operation)}." if operation else "."
    top = look.profile.stacks.frames_of(commonest(cells, lambda cell: cell.stack)[0])
    is_forced = any(frame.name in ("GC.start", "GC.compact", "ObjectSpace.garbage_collect") for frame in top)
    advice = "The code asks for these collections itself. Leave that to Ruby." if is_forced else _ADVICE
    proof = Proof(View.LINES, state="gc") if is_forced else Proof(View.ALLOCATIONS)
    yield Finding("gc_pressure", summary, evidence, advice, proof, operation, line, ns + waits_ns)


def _is_pressed(look: Look, running: list[Cell]) -> bool:
    """Each process is judged alone, since others of the machine would dilute it."""
    ns = time_of(cell for cell in running if cell.activity is Activity.GC)
    return ns >= max(
        _LEAST_OF_RUNNING * time_of(running), _LEAST_OF_LIFE * look.lifetime_ns(running[0].process)
    )


def _counts(look: Look, processes: set[int]) -> str:
    by_process = gc_intervals(look.profile.gc)
    intervals = [
        it for key in processes for it in by_process.get(key, ()) if it.after.minor_collections != UNKNOWN
    ]
    if not intervals:
        return ""
    minor, major = (
        sum(it.minor_collections for it in intervals),
        sum(it.major_collections for it in intervals),
    )
    objects = counted(sum(it.allocated_objects for it in intervals), "new object")
    return f": {minor:,} minor and {major:,} major collections, for {objects}"
