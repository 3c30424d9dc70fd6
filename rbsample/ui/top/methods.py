"""The lists of methods or lines: all of them, and the callers and callees of one."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rbsample.formats.wording import has_times
from rbsample.profile.analysis.names import display_name, name_and_place, place
from rbsample.profile.frames import Frame
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.ui.columns import Columns
from rbsample.ui.paint import Line
from rbsample.ui.top.figures import Figures
from rbsample.ui.top.view import Context, View


class FrameItem(NamedTuple):
    key: Hashable
    frame: Frame
    self_ns: int | None
    total_ns: int
    indent: str = ""


class FrameView(View[FrameItem]):
    def lines(self, items: Sequence[FrameItem], context: Context, width: int) -> list[Line]:
        columns = self.columns(context, width)
        return [columns.row(item.frame, item.self_ns, item.total_ns, item.indent) for item in items]

    def columns(self, context: Context, width: int) -> Columns:
        return Columns(width, context.figures.table.total_ns, seconds=self.seconds(context))

    def seconds(self, context: Context) -> str:
        """Which time the first column shows."""
        figures = context.figures
        return "total" if has_times(figures.profile) and not figures.choice.selection.allocations else ""

    def detail(self) -> str:
        return name_and_place(self.current.frame) if self.current else ""


class TableView(FrameView):
    def seconds(self, context: Context) -> str:
        return super().seconds(context) and ("total" if context.by_total else "self")

    def find_items(self, context: Context) -> Sequence[FrameItem]:
        rows = [row for row in context.figures.table.rows() if context.admits_frame(row.frame)]
        if context.by_total:
            rows.sort(key=lambda row: -row.total_ns)
        return [FrameItem(row.frame, row.frame, row.self_ns, row.total_ns) for row in rows]

    def heading(self, context: Context, width: int) -> Line:
        titles = ("% self", "▼% total") if context.by_total else ("▼% self", "% total")
        return self.columns(context, width).headings(*titles)


class CallersView(FrameView):
    """One method, with its callers above it and what it calls below."""

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.empty_text = f"No samples of {display_name(frame)} {place(frame)}".rstrip() + "."
        self._frame = frame
        self._is_new = True

    def refresh(self, context: Context) -> None:
        super().refresh(context)
        if self._is_new and self.items:
            self._is_new = False
            self.go_to([item.key for item in self.items].index(self._frame))

    def find_items(self, context: Context) -> Sequence[FrameItem]:
        row = next((row for row in context.figures.table.rows() if row.frame == self._frame), None)
        if row is None:
            return []
        callers, callees = (
            [
                FrameItem((label, frame), frame, None, ns, label)
                for frame, ns in times.most_common()
                if context.admits_frame(frame)
            ]
            for label, times in zip(
                ("from ", "  calls "), neighbours(context.figures, self._frame), strict=True
            )
        )
        # The heaviest of both lie next to the method.
        return [
            *reversed(callers),
            FrameItem(row.frame, row.frame, row.self_ns, row.total_ns, "► "),
            *callees,
        ]

    def heading(self, context: Context, width: int) -> Line:
        return self.columns(context, width).headings(name="callers and callees")


def neighbours(figures: Figures, frame: Frame) -> tuple[Counter[Frame], Counter[Frame]]:
    """The time in `frame` by its caller, and by what it calls. Recursion counts a sample once for each."""
    weights, numbers, frames = figures.weights, figures.grouping.numbers(), figures.grouping.frames
    parents, leaves = weights.stacks.parents, weights.stacks.leaves
    wanted = frames.index(frame)
    callers: Counter[Frame] = Counter()
    callees: Counter[Frame] = Counter()
    open_calls: dict[tuple[int, int], int] = {}  # the depth of each that is on the path, innermost last
    for stack, depth in weights.walk():
        while open_calls and next(reversed(open_calls.values())) >= depth:
            open_calls.popitem()
        if parents[stack] == EMPTY_STACK:
            continue
        caller, callee = call = numbers[leaves[parents[stack]]], numbers[leaves[stack]]
        if wanted in call and call not in open_calls:
            open_calls[call] = depth
            if callee == wanted:
                callers[frames[caller]] += weights.total_ns[stack]
            if caller == wanted:
                callees[frames[callee]] += weights.total_ns[stack]
    return callers, callees
