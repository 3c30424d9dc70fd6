"""What changed between two profiles, as plain text or as Markdown."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

from rbsample.formats.text.markup import code, section, table
from rbsample.formats.wording import amount, counted, duration, has_times, signed_amount
from rbsample.profile.analysis.diff.comparison import Change, Comparison, Measure, MethodChange, Regression
from rbsample.profile.analysis.names import name_and_place
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.frames import Frame
from rbsample.profile.operations import JOB, REQUEST

_LAYER_SLACK = 0.02  # of its total: what a layer may spend itself and still count as passing a change on
_SAME_CHANGE = 0.1
_SAME_LENGTH = 0.1  # the part by which two lengths may differ before shares mislead
_OPERATIONS, _REGRESSIONS = 10, 5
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
        methods = self.comparison.methods()
        return _telling(methods) if self.comparison.measure is Measure.SHARE else _telling_in_time(methods)

    def text(self) -> Iterator[str]:
        yield from (f"{label + ':':7} {words}" for label, words in self._heading(str))
        yield from self._advice(str)
        if operations := self.comparison.operations()[: min(self.rows, _OPERATIONS)]:
            yield from ("", "---- seen ----  ------- mean duration -------")
            yield "before   after    before     after     change  verdict  operation"
            for name, seen, mean in operations:
                before, after, change = _words(mean, Measure.SECONDS)
                figures = f"{seen[0]:6,} {seen[1]:7,} {before:>9} {after:>9} {change:>10}"
                yield f"{figures}  {_verdict(mean):7}  {name}"
        yield ""
        if self._methods:
            unit, factor = _UNITS[self.comparison.measure]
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
            [code(name), f"{seen[0]:,} → {seen[1]:,}", *_words(mean, Measure.SECONDS), _verdict(mean)]
            for name, seen, mean in self.comparison.operations()[: min(self.rows, _OPERATIONS)]
        ]
        if operations:
            headings = ["Operation", "Seen", "Before", "After", "Change", "Verdict"]
            yield from section("Mean duration of operations", table(headings, "<>>>><", operations))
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
        sides = zip(self.names, comparison.profiles, (comparison.before, comparison.after), strict=True)
        for label, (name, profile, runs) in zip(("before", "after"), sides, strict=True):
            words = f"{quote(name)}, {counted(sum(runs.samples), 'sample')}"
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
        if not self._methods:
            yield f"No method's {'share' if self.comparison.measure is Measure.SHARE else 'time'} changed."
            return
        real = sum(method.own.is_real or method.total.is_real for method in self._methods)
        if real > self.rows:
            more = counted(real - self.rows, "more method")
            yield f"{more} changed beyond noise; {quote('--rows')} shows them."
        yield (
            f"{quote('~')} is within sampling noise."
            if real
            else "Every method's change is within sampling noise."
        )

    def _judgement(self, quote: Quote) -> Iterator[str]:
        if self.fail_over is not None and not self.regressions:
            yield f"No regression of more than {self.fail_over:g}%."
        for what, change, percent in self.regressions[:_REGRESSIONS]:
            measure = self.comparison.measure
            name = quote(name_and_place(what) if isinstance(what, Frame) else what) if what else "the whole"
            base = " of the whole" if isinstance(what, Frame) else ""
            sides = f"{amount(change.before, measure)} to {amount(change.after, measure)}"
            yield f"Regression: {name} grew from {sides}, by {percent:.1f}%{base}."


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


def _mark(change: Change) -> str:
    return "" if change.is_real or not change.size else "~"


def _verdict(*changes: Change) -> str:
    real = [change.size for change in changes if change.is_real]
    return "noise" if not real else "more" if max(real, key=abs) > 0 else "less"
