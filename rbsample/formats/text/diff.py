"""The methods whose share of time changed most."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

from rbsample.formats.wording import counted
from rbsample.profile.analysis.comparison import Change, Comparison, MethodChange
from rbsample.profile.analysis.names import name_and_place
from rbsample.profile.analysis.origins import Origin, origin_of

_LAYER_SLACK = 0.02  # of its total: what a layer may spend itself and still count as passing a change on
_HEADINGS = (
    "------- % self -------  ------- % total ------",
    "before   after  change  before   after  change  verdict  name",
)


def diff_table(comparison: Comparison, names: tuple[str, str], rows: int) -> Iterator[str]:
    for label, name, runs in zip(
        ("before:", "after:"), names, (comparison.before, comparison.after), strict=True
    ):
        yield f"{label:7} {name}, {counted(sum(runs.samples), 'sample')}"
    yield ""
    methods = _telling(comparison.methods())
    if not methods:
        yield "No method's share changed."
        return
    yield from _HEADINGS
    for method in methods[:rows]:
        figures = f"{_cells(method.own)} {_cells(method.total)}"
        yield f"{figures} {_verdict(method):7}  {name_and_place(method.frame)}"
    yield ""
    real = sum(method.own.is_real or method.total.is_real for method in methods)
    if real > rows:
        yield f"{counted(real - rows, 'more method')} changed beyond noise; --rows shows them."
    yield "~ is within sampling noise." if real else "Every change is within sampling noise (~)."


def _telling(methods: list[MethodChange]) -> list[MethodChange]:
    """Without those that did not change, and the layers of library code that merely pass a change on."""
    found = []
    totals = sorted(method.total[:2] for method in methods if origin_of(method.frame) is Origin.APP)
    for method in methods:
        is_layer = origin_of(method.frame) is not Origin.APP and not method.own.is_real
        if is_layer and _has_alike(totals, method.total):
            continue
        if method.own.size or method.total.size:
            found.append(method)
            insort(totals, method.total[:2])
    return found


def _has_alike(totals: list[tuple[float, float]], change: Change) -> bool:
    slack = _LAYER_SLACK * max(change.before, change.after)
    near = range(
        bisect_left(totals, (change.before - slack, 0)), bisect_right(totals, (change.before + slack, 1))
    )
    return any(abs(totals[index][1] - change.after) <= slack for index in near)


def _cells(change: Change) -> str:
    mark = " " if change.is_real or not change.size else "~"
    return f"{100 * change.before:6.2f} {100 * change.after:7.2f} {100 * change.size:+7.2f}{mark}"


def _verdict(method: MethodChange) -> str:
    real = [change.size for change in (method.own, method.total) if change.is_real]
    return "noise" if not real else "more" if max(real, key=abs) > 0 else "less"
