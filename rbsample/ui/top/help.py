"""What the keys do: the bar at the bottom, and the overlay."""

from rbsample.formats.viewer.palette import LABELS
from rbsample.profile.analysis.origins import Origin
from rbsample.ui.columns import ORIGIN_STYLES
from rbsample.ui.paint import Line, cut_end, width_of

_LEFT = (
    ("↑ ↓ j k", "move; also PgUp, Home…"),
    ("Tab", "table or call tree"),
    ("← →", "close or open a branch"),
    ("Enter", "callers and callees"),
    ("Esc", "clear filter; go back"),
    ("/", "filter as you type"),
    ("s", "sort by self or total"),
    ("l", "methods or lines"),
    ("a", "fold gems and stdlib"),
    ("b", "blame the app's lines"),
    ("o", "the command's output"),
)
_RIGHT = (
    ("m", "the next mode"),
    ("e", "requests, jobs and tests"),
    ("t", "threads, and what they do"),
    ("p", "choose a process"),
    ("g", "choose a tag"),
    ("w", "all time, 10 s or 60 s"),
    ("[ ]", "move a recording's window"),
    ("Space", "pause"),
    ("r", "reset"),
    ("f", "save a flamegraph"),
    ("q", "quit"),
)
_TERMS = (
    ("self", "time on top of the stack"),
    ("total", "time anywhere on the stack"),
    ("GC, GVL held", "share of the time that passed"),
    ("GVL wait", "share of the time that threads were ready to run"),
)
_INSIDE = 70
_KEY = "bold cyan"


def overlay(lines: list[Line], width: int, height: int) -> list[Line]:
    """`lines`, with the help in place of those in the middle."""
    rows: list[Line] = [
        [(f" {key:>8}  ", _KEY), (f"{text:24}", ""), (f"{other_key:>6}  ", _KEY), (other_text, "")]
        for (key, text), (other_key, other_text) in zip(_LEFT, _RIGHT, strict=True)
    ]
    rows += [[], *([(f" {term:>13}  ", _KEY), (meaning, "")] for term, meaning in _TERMS)]
    origins = (Origin.APP, Origin.GEM, Origin.C, Origin.NATIVE, Origin.GC, Origin.MARKER)
    rows.append(
        [(f" {'colours':>13}", _KEY), *((f"  {LABELS[each]}", ORIGIN_STYLES[each]) for each in origins)]
    )
    margin = " " * max(0, (width - _INSIDE - 2) // 2)
    box: list[Line] = [
        [(f"{margin}┌{' Keys ':─^{_INSIDE}}┐", "")],
        *([(f"{margin}│", ""), *row, (" " * (_INSIDE - width_of(row)) + "│", "")] for row in rows),
        [(f"{margin}└{' any key closes this ':─^{_INSIDE}}┘", "")],
    ]
    first = max(0, (height - len(box) + 2) // 2 if height > len(box) else 0)
    return [*lines[:first], *box, *lines[first + len(box) :]]


def key_bar(hints: list[tuple[str, str]], width: int) -> Line:
    """As many of `hints` as fit, and always the last."""
    spans = [[(f" {key}", "bold"), (f" {text} ", "black on cyan")] for key, text in hints]
    while len(spans) > 1 and sum(map(width_of, spans)) > width:
        del spans[-2]
    line = [span for pair in spans for span in pair]
    return [*line, (cut_end("", width - width_of(line)), "black on cyan")]
