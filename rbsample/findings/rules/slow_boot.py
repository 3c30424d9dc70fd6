"""Loading and initializing the program takes long."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.suspects import MS, commonest, grouped, is_much, line_of, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.origins import source_of
from rbsample.profile.figures import duration, whole_percent

_LEAST_NS = 1000 * MS  # of one process
_LEAST_OF_LIFE = 0.2
_PLACES = 3
_FILE_BODIES = ("<top (required)>", "<main>")
_ADVICE = "Do that work when it is first needed, load fewer gems (require: false), or use Bootsnap."


def find(look: Look) -> Iterator[Finding]:
    own = (cell for cell in look.boot if cell.activity not in (Activity.CPU_WAIT, Activity.GVL))
    boots = grouped(own, lambda cell: cell.process)
    slow = [
        it
        for key, it in boots.items()
        if time_of(it) >= max(_LEAST_NS, _LEAST_OF_LIFE * _own_life(look, key))
    ]
    cells = [cell for each in slow for cell in each]
    if not cells or not is_much(look, ns := time_of(cells), sum(cell.samples for cell in cells)):
        return
    places = sorted(
        grouped(cells, lambda cell: _place(look, cell)).items(), key=lambda pair: -time_of(pair[1])
    )
    subject = "The program spends" if len(slow) == 1 else f"Each of {len(slow):,} processes spends about"
    yield Finding(
        "slow_boot",
        f"{subject} {duration(ns // len(slow))} loading and initializing its code.",
        [f"{whole_percent(time_of(each), ns)} at {quoted(text)}" for text, each in places[:_PLACES]],
        _ADVICE,
        Proof(View.LINES),
        line=commonest(cells, lambda cell: line_of(cell.charge))[0],
        cost_ns=ns,
    )


def _place(look: Look, cell: Cell) -> str:
    """One line, such as Bundler.require, may load many gems."""
    if not (line := cell.charge.line):
        return cell.charge.text
    frames = look.profile.stacks.frames_of(cell.stack)
    loaded = (
        source_of(it.path).library for it in frames[frames.index(line) + 1 :] if it.name in _FILE_BODIES
    )
    library = next(filter(None, loaded), "")
    return line_of(cell.charge) + (f", loading {library}" if library else "")


def _own_life(look: Look, process: int) -> int:
    starved = (it for it in look.boot if it.process == process and it.activity is Activity.CPU_WAIT)
    return look.lifetime_ns(process) - time_of(starved)
