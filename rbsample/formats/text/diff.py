"""What changed between two profiles, as plain text or as Markdown."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

from rbsample.formats.text.markup import code, section, table
from rbsample.formats.wording import amount, counted, duration, has_times, signed_amount
from rbsample.profile.analysis.diff.comparison import (
    Change,
    Comparison,
    Measure,
    MethodChange,
    OperationChange,
    Regression,
)
from rbsample.profile.analysis.names import method_of, name_and_place, names_its_place
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.operations import JOB, REQUEST
from rbsample.profile.stacks import Stacks

_LAYER_SLACK = 0.02  # of its total: what a layer may spend itself and still count as passing a change on
_SAME_CHANGE = 0.1
_SAME_LENGTH = 0.1  # the part by which two lengths may differ before shares mislead
_OPERATIONS, _LINES, _REGRESSIONS = 10, 10, 5
_TOP_LEVELS = ("<main>", "<top (required)>")
_UNITS = {Measure.SHARE: ("%", 100), Measure.SECONDS: ("s", 1), Measure.PER_OPERATION: ("ms/op", 1000)}

Quote = Callable[[str], str]  # makes the target's text safe for the format


@dataclass
class DiffReport:
    comparison: Comparison
    names: tuple[str, str]
    rows: int
    filters: str = ""
    fail_over: float | None = None  # a percentage

    @cached_property
    def regressions(self) -> list[Regression]:
        return [] if self.fail_over is None else self.comparison.regressions(self.fail_over)

    @cached_property
    def _methods(self) -> list[MethodChange]:
        """Those that changed beyond noise, and tell something that no other row does."""
        relays = _relays(self.comparison.stacks)
        # The app's middleware has every request in its total, but not once it is charged only for its own.
        relays |= {
            each.frame for each in self.comparison.methods() if origin_of(each.frame) is Origin.APP
        } - {each.frame for each in self.comparison.blamed if each.total.is_real}
        methods = [
            each
            for each in self.comparison.methods()
            if each.own.is_real or (each.total.is_real and each.frame not in relays)
            if not names_its_place(each.frame)  # under --blame, which the table of lines has
        ]
        return _telling(methods) if self.comparison.measure is Measure.SHARE else _telling_in_time(methods)

    @cached_property
    def _lines(self) -> list[tuple[Frame, Change]]:
        return self.comparison.lines()

    @cached_property
    def _operations(self) -> list[OperationChange]:
        return [each for each in self.comparison.operations() if each.mean.is_real or not each.is_comparable]

    def text(self) -> Iterator[str]:
        unit, factor = _UNITS[self.comparison.measure]
        yield from (f"{label + ':':7} {words}" for label, words in self._heading(str))
        yield from self._advice(str)
        if operations := self._operations[: min(self.rows, _OPERATIONS)]:
            yield from ("", "---- seen ----  ------- mean duration -------")
            yield "before   after    before     after     change  verdict  operation"
            for each in operations:
                before, after, change, verdict = _operation_words(each)
                figures = f"{each.seen[0]:6,} {each.seen[1]:7,} {before:>9} {after:>9} {change:>10}"
                yield f"{figures}  {verdict:7}  {each.name}"
        if lines := self._lines[: min(self.rows, _LINES)]:
            yield from (
                "",
                f"------- {unit} ".ljust(22, "-"),
                "before   after  change  verdict  the app's line",
            )
            yield from (f"{_cells(own, factor)} {_verdict(own):7}  {frame.name}" for frame, own in lines)
        yield ""
        if self._methods:
            yield "  ".join(f"------- {unit} {title} ".ljust(22, "-") for title in ("self", "total"))
            yield "before   after  change  before   after  change  verdict  name"
            for frame, own, total in self._methods[: self.rows]:
                figures = f"{_cells(own, factor)} {_cells(total, factor)}"
                yield f"{figures} {_verdict(own, total):7}  {name_and_place(frame)}"
            yield ""
        yield from self._closing(str)
        yield from self._judgement(str)

    def markdown(self) -> Iterator[str]:
        measure = self.comparison.measure
        yield from ("# Comparison of two profiles", "")
        yield from (f"- {label.title()}: {words}" for label, words in self._heading(code))
        yield from (f"- {line}" for line in (*self._advice(code), *self._judgement(code)))
        operations = [
            [code(each.name), f"{each.seen[0]:,} → {each.seen[1]:,}", *_operation_words(each)]
            for each in self._operations[: min(self.rows, _OPERATIONS)]
        ]
        if operations:
            headings = ["Operation", "Seen", "Before", "After", "Change", "Verdict"]
            yield from section("Mean duration of operations", table(headings, "<>>>><", operations))
        lines = [
            [code(frame.name), *_words(own, measure), _verdict(own)]
            for frame, own in self._lines[: min(self.rows, _LINES)]
        ]
        if lines:
            headings = ["Line", "Before", "After", "Change", "Verdict"]
            yield from section(f"{measure.value}, by the app's line", table(headings, "<>>><", lines))
        methods = [
            [
                code(name_and_place(frame)),
                *_words(own, measure),
                *_words(total, measure),
                _verdict(own, total),
            ]
            for frame, own, total in self._methods[: self.rows]
        ]
        if methods:
            headings = [
                "Method",
                "Self before",
                "After",
                "Change",
                "Total before",
                "After",
                "Change",
                "Verdict",
            ]
            yield from section(f"{measure.value}, by method", table(headings, "<>>>>>><", methods))
        yield ""
        yield from self._closing(code)

    def _heading(self, quote: Quote) -> Iterator[tuple[str, str]]:
        comparison = self.comparison
        sides = zip(self.names, comparison.profiles, strict=True)
        for label, (name, profile) in zip(("before", "after"), sides, strict=True):
            words = f"{quote(name)}, {counted(sum(profile.runs.samples), 'sample')}"
            if has_times(profile):
                words += f" in {duration(profile.duration_ns)}"
            if profile.operations:
                words += f", {counted(len(profile.operations), 'operation')}"
            yield label, words
        if self.filters:
            yield "filter", quote(self.filters)
        if comparison.measure is not Measure.SHARE:
            whole, measure = comparison.whole, comparison.measure
            label = "time" if measure is Measure.SECONDS else "per op"
            ratio = f" ({whole.size / whole.before:+.1%})" if whole.before else ""
            ratio += " at the same mix of operations" * (measure is Measure.PER_OPERATION)
            noise = "" if whole.is_real else ", within noise"
            yield label, f"{amount(whole.before, measure)} → {amount(whole.after, measure)}{ratio}{noise}"

    def _advice(self, quote: Quote) -> Iterator[str]:
        comparison = self.comparison
        if comparison.measure is Measure.PER_OPERATION or not all(map(has_times, comparison.profiles)):
            return
        before, after = comparison.durations_ns
        if comparison.measure is Measure.SHARE and abs(after - before) > _SAME_LENGTH * max(before, after):
            yield (
                f"The second is {duration(abs(after - before))} {'longer' if after > before else 'shorter'}, "
                f"so a share can change though its time did not. {quote('--seconds')} compares time."
            )
        kinds = ({each.kind for each in profile.operations.values()} for profile in comparison.profiles)
        if all(each & {REQUEST, JOB} for each in kinds):
            yield f"Both served requests or jobs. {quote('--per-operation')} compares the time of each."

    def _closing(self, quote: Quote) -> Iterator[str]:
        if self.rows < len(self._methods):
            more = counted(len(self._methods) - self.rows, "more method")
            yield f"{more} changed beyond noise; {quote('--rows')} shows them."
        for rows, most, noun in ((self._operations, _OPERATIONS, "operation"), (self._lines, _LINES, "line")):
            if (left := len(rows) - min(self.rows, most)) > 0:
                yield f"{counted(left, f'more {noun}')} changed, by less."
        if self._methods or self._lines:
            yield f"Changes within sampling noise are left out, or marked {quote('~')}."
        else:
            what = "share" if self.comparison.measure is Measure.SHARE else "time"
            yield f"No method's {what} changed beyond sampling noise."

    def _judgement(self, quote: Quote) -> Iterator[str]:
        if self.fail_over is not None and not self.regressions:
            yield f"No regression of more than {self.fail_over:g}%."
        for what, change, percent in self.regressions[:_REGRESSIONS]:
            measure = self.comparison.measure
            name = quote(name_and_place(what) if isinstance(what, Frame) else what) if what else "the whole"
            base = " of the whole" if isinstance(what, Frame) else ""
            sides = f"{amount(change.before, measure)} to {amount(change.after, measure)}"
            yield f"Regression: {name} grew from {sides}, by {percent:.1f}%{base}."


def _relays(stacks: Stacks) -> set[Frame]:
    """Methods whose total is that of what they run: top levels, iterators, and libraries around the app."""
    is_app = [origin_of(frame) is Origin.APP for frame in stacks.frames]
    runs_app = bytearray(len(stacks))
    for stack in range(len(stacks) - 1, 0, -1):
        runs_app[stacks.parents[stack]] |= runs_app[stack] or is_app[stacks.leaves[stack]]
    around_app = {leaf for leaf, runs in zip(stacks.leaves[1:], runs_app[1:], strict=True) if runs}
    return {
        method_of(frame)
        for number, frame in enumerate(stacks.frames)
        if frame.name in _TOP_LEVELS
        or (number in around_app and not is_app[number] and frame.kind is not Kind.GROUP)
    }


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


def _telling_in_time(methods: list[MethodChange]) -> list[MethodChange]:
    """Time adds up, so a library's total that changed about as much as another row's says nothing new."""
    methods, found = _telling(methods), []
    sizes = sorted(method.total.size for method in methods if origin_of(method.frame) is Origin.APP)
    for method in methods:
        size = method.total.size
        slack = _SAME_CHANGE * abs(size)
        has_alike = bisect_left(sizes, size - slack) < bisect_right(sizes, size + slack)
        if origin_of(method.frame) is Origin.APP or method.own.is_real or not has_alike:
            found.append(method)
            insort(sizes, size)
    return found


def _has_alike(totals: list[tuple[float, float]], change: Change) -> bool:
    slack = _LAYER_SLACK * max(change.before, change.after)
    near = range(
        bisect_left(totals, (change.before - slack, 0)), bisect_right(totals, (change.before + slack, inf))
    )
    return any(abs(totals[index][1] - change.after) <= slack for index in near)


def _cells(change: Change, factor: int) -> str:
    before, after = factor * change.before, factor * change.after
    digits = 2 if max(before, after) < 999 else 0
    return f"{before:6.{digits}f} {after:7.{digits}f} {after - before:+7.{digits}f}{_mark(change) or ' '}"


def _words(change: Change, measure: Measure) -> tuple[str, str, str]:
    signed = signed_amount(change.size, measure) + _mark(change)
    return amount(change.before, measure), amount(change.after, measure), signed


def _operation_words(operation: OperationChange) -> tuple[str, str, str, str]:
    before, after, change = _words(operation.mean, Measure.SECONDS)
    before, after = before if operation.seen[0] else "-", after if operation.seen[1] else "-"
    if operation.is_comparable:
        return before, after, change, _verdict(operation.mean)
    return before, after, "-", "new" if operation.seen[1] else "gone"


def _mark(change: Change) -> str:
    return "" if change.is_real or not change.size else "~"


def _verdict(*changes: Change) -> str:
    real = [change.size for change in changes if change.is_real]
    return "noise" if not real else "more" if max(real, key=abs) > 0 else "less"
