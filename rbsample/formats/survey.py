"""The list of a machine's Rubies, as a table for people and as JSON for programs."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from rbsample.formats.wording import counted, duration, shortened, size
from rbsample.profile.survey import LeftOut, RubyStatus, Survey

_LONGEST_NAME, _LONGEST_OPERATION = 28, 60
_MAX_PIDS = 8
_MAX_REASONS = 5


class _Column(NamedTuple):
    heading: str
    text: Callable[[RubyStatus], str | None]
    is_figure: bool = False


def _share(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _operation(ruby: RubyStatus) -> str:
    """Trouble comes first, where a narrow screen does not cut it off."""
    words = [f"[{each.upper()}]" for each in ruby.trouble]
    if operation := ruby.operation:
        if operation.seconds is not None:
            words.append(duration(round(operation.seconds * 1e9)))
        words.append(shortened(operation.name or operation.detail or operation.kind, _LONGEST_OPERATION))
    return " ".join(words)


def _busy(ruby: RubyStatus) -> str | None:
    queue = f"+{ruby.queued}" if ruby.queued else ""
    return None if ruby.threads is None else f"{ruby.busy_threads}/{ruby.threads}{queue}"


_PLACE = _Column("IN", lambda it: it.pod or it.container or (it.unit or "").removesuffix(".service"))
_COLUMNS = (
    _Column("APP", lambda it: it.app),
    _PLACE,
    _Column("RUBY", lambda it: f"{it.ruby_version}+{it.jit}" if it.jit else it.ruby_version),
    _Column("CPU", lambda it: _share(it.cpu), True),
    _Column("PRIVATE", lambda it: None if it.private_bytes is None else size(it.private_bytes), True),
    _Column("BUSY", _busy, True),
    _Column("GVL", lambda it: _share(it.gvl_share), True),
    _Column("GC", lambda it: _share(it.gc_share), True),
)


def survey_table(survey: Survey) -> list[str]:
    """The headings, and then a line for each of `survey.tree()`."""
    columns = [it for it in _COLUMNS if it is not _PLACE or any(map(it.text, survey.rubies))]
    rows = [["PID", "ROLE", *(it.heading for it in columns), "OLDEST OPERATION"]]
    for ruby, depth in survey.tree():
        role = "  " * min(depth, 8) + shortened(ruby.role, _LONGEST_NAME)
        cells = (shortened(it.text(ruby) or "-", _LONGEST_NAME) for it in columns)
        rows.append([str(ruby.pid), role, *cells, _operation(ruby)])
    sides = [">", "<", *(">" if it.is_figure else "<" for it in columns), "<"]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def survey_json(survey: Survey) -> str:
    rubies = [asdict(it) | {"operation": it.operation and it.operation._asdict()} for it, _ in survey.tree()]
    return json.dumps(rubies, indent=2)


def left_out_lines(left_out: list[LeftOut]) -> Iterator[str]:
    """Those with one cure are told together."""
    by_advice: defaultdict[str, list[LeftOut]] = defaultdict(list)
    for each in left_out:
        by_advice[each.advice].append(each)
    if left_out:
        pids = ", ".join(str(each.pid) for each in left_out[:_MAX_PIDS]) + ", …" * (len(left_out) > _MAX_PIDS)
        yield f"{counted(len(left_out), 'Ruby', 'Rubies')} can't be read: {pids}."
    for advice, (first, *_) in list(by_advice.items())[:_MAX_REASONS]:
        yield f"{first.reason} {advice}".strip()
