"""The summary that `record` shows while it runs, and leaves behind when it ends."""

import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from heapq import nlargest
from typing import IO

from rbsample.profile.analysis.operations.tagging import OperationTagger
from rbsample.profile.analysis.runs import RunTotals
from rbsample.profile.analysis.selection import Selection, Selector
from rbsample.profile.analysis.tables import Row, Table
from rbsample.profile.model import Batch, Profile
from rbsample.profile.samples import Runs
from rbsample.ui.columns import Columns
from rbsample.ui.paint import Line, Painter, clock, filled
from rbsample.ui.panel import Panel
from rbsample.ui.signals import restoring_terminal

_ROWS = 20
_SLIGHT_SHARE = 0.005
_HEADING_LINES = 2
_REDRAW_SECONDS = 0.9  # every other batch


class LiveSummary:
    """The busiest methods so far: live on a terminal, and printed once when the block ends without error."""

    def __init__(self, stream: IO[str], selection: Selection) -> None:
        self._stream = stream
        self._selection = selection
        self._painter = Painter(stream)
        self._panel = Panel(stream, self._painter, _HEADING_LINES + _ROWS)
        self._exits = ExitStack()
        self._next_draw = 0.0
        self._tagger = OperationTagger()
        self._start_profile()

    def __enter__(self) -> "LiveSummary":
        if self._painter.is_terminal:
            self._exits.enter_context(restoring_terminal(self._panel.remove))
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._exits.close()
        if error_type is None:
            with suppress(OSError):  # a terminal that has gone must not cost the user a recording
                self._print()

    def add(self, batch: Batch) -> None:
        if batch.header is not None:
            self._start_profile()
        batch = self._tagger.tag(batch)
        self._profile.operations, self._profile.spans = {}, []  # only this batch's are needed
        self._profile.add(replace(batch, runs=Runs(), notes=[], gc=[], servers=[]))
        self._uncounted.extend(self._selector.select(batch.runs).runs)
        if self._painter.is_terminal and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + _REDRAW_SECONDS
            self._panel.draw(self._lines)

    def _start_profile(self) -> None:
        self._profile = Profile()
        self._selector = Selector(self._profile, self._selection)
        self._table = Table(self._selector.stacks)
        self._uncounted = RunTotals()  # counting walks stacks, so it waits until there is something to show

    def _print(self) -> None:
        width = os.get_terminal_size(self._stream.fileno()).columns if self._painter.is_terminal else 0
        lines = self._lines(width or None, _HEADING_LINES + _ROWS)
        if self._table.total_samples:
            text = "\n".join(self._painter.paint(line, width or None).rstrip() for line in lines)
            # On a terminal, the line may hold an echoed ^C or the end of a command's output.
            print(f"\n{text}" if width else text, file=self._stream, flush=True)

    def _lines(self, width: int | None, height: int) -> list[Line]:
        table = self._table
        table.add(self._uncounted.runs)
        self._uncounted = RunTotals()
        rows = _worth_showing(table, height - _HEADING_LINES)
        title = (
            f"{table.total_samples:,} samples in {clock(self._profile.duration_ns)}, "
            f"mode {self._selection.mode_name}"
        )
        if width is None:
            columns = Columns.uncut((row.frame for row in rows), table.total_ns)
            heading = [(title, "")]
        else:
            columns = Columns(width, table.total_ns)
            heading = filled([(f" rbsample: {title}", "")], width, "black on cyan")
        return [heading, columns.headings(), *(columns.row(r.frame, r.self_ns, r.total_ns) for r in rows)]


def _worth_showing(table: Table, count: int) -> list[Row]:
    """Most self time first. A stray sample gives way to the callers that explain the rest."""
    rows, slight_ns = table.rows(), _SLIGHT_SHARE * table.total_ns
    busy = [row for row in rows if row.self_ns >= slight_ns][:count]
    others = rows[len(busy) :]
    callers = {row.frame for row in nlargest(count - len(busy), others, key=lambda row: row.total_ns)}
    return busy + [row for row in others if row.frame in callers]
