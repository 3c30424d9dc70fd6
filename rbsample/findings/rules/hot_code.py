"""An operation computes for long, in one method or beneath one line."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.stacks import is_iterator
from rbsample.findings.suspects import MS, Suspect, commonest, grouped, line_of, suspects, time_of
from rbsample.profile.analysis.names import method_of, place
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.figures import whole_percent
from rbsample.profile.frames import Frame

_LEAST_NS = 100 * MS
_ADVICE = "Do less there: cache the result, use a better algorithm, or work on fewer items."


def find(look: Look) -> Iterator[Finding]:
    cells = [cell for cell in look.cells if cell.activity is Activity.RUBY]
    focused = list(suspects(look, (cell for cell in cells if cell.charge.line), _method, _LEAST_NS))
    yield from map(_in_one_method, focused)
    explained = {suspect.operation for suspect in focused}
    rest = (cell for cell in cells if cell.operation not in explained)
    for suspect in suspects(look, rest, lambda _: None, _LEAST_NS):
        costliest = max(grouped(suspect.cells, _method).values(), key=time_of)
        is_focused = costliest[0].charge.line and 2 * time_of(costliest) > suspect.ns
        yield _in_one_method(Suspect(look, costliest)) if is_focused else _spread_out(suspect)


def _in_one_method(suspect: Suspect) -> Finding:
    doing = f"computing in {quoted(_method(suspect.cells[0])[0])}"
    return suspect.finding("hot_code", doing, [_callee(suspect)], _ADVICE)


def _spread_out(suspect: Suspect) -> Finding:
    line, ns = _common_line(suspect)
    beneath = f"{whole_percent(ns, suspect.ns)} of that is in what this line calls." if line else ""
    finding = suspect.finding("hot_code", "computing, in many places", [beneath or _callee(suspect)], _ADVICE)
    return replace(finding, line=place(line) if line else "")


def _method(cell: Cell) -> tuple[str, str]:
    """With its blocks."""
    method = method_of(cell.charge.line or Frame(""))
    name = method.name.partition(" in ")[2] if method.name.startswith("block ") else method.name
    is_template = name.rpartition("#")[2].startswith("_") and not method.path.endswith(".rb")
    return place(method._replace(line=0)) if is_template or name.startswith("<") else name, method.path


def _callee(suspect: Suspect) -> str:
    """The library or C method in which the costliest line spends most. An iterator only calls it back."""
    line, stacks = suspect.line, suspect.look.profile.stacks
    calls = [
        cell
        for cell in suspect.cells
        if line_of(cell.charge) == line and not is_iterator(stacks.frames[stacks.leaves[cell.stack]])
    ]
    name, ns = commonest(calls, lambda cell: cell.charge.spent_in_name) if calls else ("", 0)
    return f"{whole_percent(ns, suspect.ns)} of that is in {quoted(name)}." if name else ""


def _common_line(suspect: Suspect) -> tuple[Frame | None, int]:
    """The innermost line of the app that has at least half of the time above it, and that time."""
    times: Counter[Frame] = Counter()
    depths: dict[Frame, int] = {}
    for cell in suspect.cells:
        lines, link = [], cell.charge
        while link.line and link.caller:
            lines.append(link.line)
            link = link.caller
        depths.update((line, depth) for depth, line in enumerate(reversed(lines)))
        times.update(dict.fromkeys(lines, cell.ns))
    half_ns = suspect.ns / 2
    line = max((line for line, ns in times.items() if ns >= half_ns), key=depths.__getitem__, default=None)
    return line, times[line] if line else 0
