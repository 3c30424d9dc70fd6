"""The view of requests, jobs and tests: those under way, and the sums of each name."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from rbsample.formats.text.operations import activity_columns, activity_shares
from rbsample.formats.wording import cut_off_count, duration, length_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.operations import OPERATION_TAG
from rbsample.ui.paint import Line
from rbsample.ui.top.history import Ended, LastSeen
from rbsample.ui.top.pickers import Chooser, what_it_does
from rbsample.ui.top.view import Context

_MOST_UNDER_WAY = 8  # the oldest; the list of threads has them all
_FIGURES = "{:>6}{:>9}{:>9}{:>9}"


class OperationRow(NamedTuple):
    key: object
    figures: str
    name: str
    style: str
    changes: dict[str, Any]  # to the Selection


class OperationsView(Chooser[OperationRow]):
    empty_text = "No request, job or test has been seen."

    def __init__(self) -> None:
        super().__init__()
        self._columns = activity_columns(Counter())

    def find_items(self, context: Context) -> Sequence[OperationRow]:
        figures = context.figures
        times: defaultdict[str, Counter[Activity]] = defaultdict(Counter)
        for key, ns in figures.all_times.items():
            if key.operation is not None:
                times[key.operation][key.activity] += ns
        durations: defaultdict[str, Counter[Ended]] = defaultdict(Counter)
        for ended, count in figures.durations.items():
            durations[ended.name][ended] = count
        if not times:
            return []
        self._columns = activity_columns(whole := _sum(times.values()))
        rows = [self._summed("any operation", whole, _sum(durations.values()), ())]
        rows += self._under_way(context)
        for name in sorted(times, key=lambda name: (-times[name].total(), name)):
            if durations[name] or name not in figures.superseded_names:
                rows.append(self._summed(name, times[name], durations[name], ((OPERATION_TAG, name),)))
        return [row for row in rows if context.admits(row.name)]

    def _under_way(self, context: Context) -> Iterable[OperationRow]:
        last_seen = (
            each
            for each in context.figures.last_seen.values()
            if each.operation and each.operation.unfinished
        )
        for seen in sorted(last_seen, key=_start)[:_MOST_UNDER_WAY]:
            assert seen.operation
            length = length_of(seen.operation._replace(unfinished=False))
            name = what_it_does(context.figures, seen, with_length=False)
            changes = {"where": ((OPERATION_TAG, seen.operation.label),)}
            yield OperationRow(seen.run.thread, f"{'now':>6}{length:>9}", name, "yellow", changes)

    def _summed(
        self, name: str, times: Counter[Activity], durations: Counter[Ended], where: object
    ) -> OperationRow:
        """`durations` are of the instances that have ended."""
        ordered, seen = sorted(durations, key=lambda each: each.duration_ns), durations.total()
        passed = list(accumulate(durations[each] for each in ordered))
        ranks = ((seen - 1) // 2, seen // 2) if seen else ()
        median = _mean_length([ordered[bisect_right(passed, rank)] for rank in ranks])
        figures = _FIGURES.format(seen, duration(times.total()), median, _mean_length(ordered[-1:]))
        name += cut_off_count(sum(durations[each] for each in ordered if each.cut_off))
        shares = activity_shares(times, self._columns)
        return OperationRow(where, figures + shares, name, "", {"where": where})

    def heading(self, context: Context, width: int) -> Line:
        shares = "".join(self._columns.values())
        return [(f"{_FIGURES.format('seen', 'total', 'median', 'longest')}{shares}  operation", "")]

    def lines(self, items: Sequence[OperationRow], context: Context, width: int) -> list[Line]:
        return [[(row.figures, row.style), (f"  {row.name}", row.style or "bold")] for row in items]


def _mean_length(instances: Sequence[Ended]) -> str:
    if not instances:
        return "-"
    mean_ns = sum(each.duration_ns for each in instances) // len(instances)
    return "> " * any(each.cut_off for each in instances) + duration(mean_ns)


def _start(seen: LastSeen) -> int:
    return seen.operation.start_ns if seen.operation else 0


def _sum(counters: Iterable[Counter[Any]]) -> Counter[Any]:
    whole: Counter[Any] = Counter()
    for each in counters:
        whole.update(each)
    return whole
