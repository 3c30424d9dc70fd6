"""vernier's output, which is the Firefox Profiler's processed format with tables in each thread."""

import re
from collections.abc import Iterator
from typing import Any

from rbsample.profile.frames import Frame
from rbsample.profile.io.fields import entry, integer, number, text, typed
from rbsample.profile.io.foreign.builder import COUNTED, Builder, frame_from
from rbsample.profile.model import NO_LABELS, Batch, Header
from rbsample.profile.samples import ACTIVE, BLOCKED, GVL_WAIT, ON_CPU, Run
from rbsample.profile.stacks import EMPTY_STACK

_DEFAULT_PERIOD_NS = 500_000
# The default mode counts every sample, as vernier's own reports do.
_STATUSES = {"Idle": BLOCKED | ACTIVE, "Stalled": GVL_WAIT | ACTIVE}
_SHORTENED = (
    (re.compile(r"^gem:([^:/]+):"), r"gems/\1/"),
    (re.compile(r"^rubylib:([^:/]+):"), r"/lib/ruby/\1/"),
)
_UNIX_MS = range(10**12, 10**13)  # older versions count from the machine's start


def is_vernier(document: dict[str, Any]) -> bool:
    return isinstance(meta := document.get("meta"), dict) and meta.get("product") == "Ruby/Vernier"


def read_vernier(document: dict[str, Any]) -> Batch:
    builder, meta = Builder(), document["meta"]
    threads = [_Thread(each) for each in typed(document.get("threads"), list, "the threads")]
    categories = [
        typed(each, dict, "a category") for each in typed(meta.get("categories"), list, "categories")
    ]
    statuses = [_STATUSES.get(text(each.get("name"), "a category"), COUNTED | ON_CPU) for each in categories]
    origin_ms = min((thread.times[0] for thread in threads if thread.times), default=0)
    period_ns = _period_ns(threads)
    builder.header = Header(round(origin_ms * 1e6) if int(origin_ms) in _UNIX_MS else 0, period_ns)
    counts_bytes = any(thread.counts_bytes for thread in threads)
    if counts_bytes:
        builder.batch.notes.append("it is of vernier's retained mode, so each sample is a byte")
    for thread in threads:
        key, stacks = builder.thread(*thread.identity()), thread.stacks(builder)
        for index, weight, time in thread.samples():
            stack = entry(stacks, index, "a sample's stack")
            if counts_bytes:
                builder.add_weight(stack, weight, key)
            elif weight:
                category = entry(thread.column("stackTable", "category"), index, "a stack's category")
                status, start_ns = entry(statuses, category, "a category"), round((time - origin_ms) * 1e6)
                builder.add_run(Run(start_ns, weight * period_ns, weight, key, stack, status, NO_LABELS))
    return builder.take_batch()


def _period_ns(threads: "list[_Thread]") -> int:
    """The file does not hold its interval, but a sample's weight is the number of ticks until the next."""
    ticks = sum(sum(thread.weights[:-1]) for thread in threads)
    length_ms = sum(thread.times[-1] - thread.times[0] for thread in threads if thread.times)
    return max(1, round(length_ms * 1e6 / ticks)) if ticks and length_ms > 0 else _DEFAULT_PERIOD_NS


class _Thread:
    def __init__(self, fields: object) -> None:
        self._fields = typed(fields, dict, "a thread")
        self.times = [number(time, "a time") for time in self.column("samples", "time")]
        self.weights = [integer(weight, "a weight") for weight in self.column("samples", "weight")]
        self.counts_bytes = self._fields["samples"].get("weightType") == "bytes"

    def column(self, table: str, name: str) -> list[Any]:
        return typed(typed(self._fields.get(table), dict, table).get(name), list, f"a column of {table}")

    def identity(self) -> tuple[int, int, str]:
        ids = (str(self._fields.get(name)) for name in ("pid", "tid"))
        pid, tid = (int(each) if re.fullmatch("[0-9]{1,9}", each) else 0 for each in ids)
        return pid, tid, text(self._fields.get("name") or "", "a thread's name")

    def samples(self) -> Iterator[tuple[Any, int, float]]:
        samples = zip(self.column("samples", "stack"), self.weights, self.times, strict=True)
        return (sample for sample in samples if sample[0] is not None)

    def stacks(self, builder: Builder) -> list[int]:
        """The builder's id of each. A stack comes after its prefix."""
        places = zip(self.column("frameTable", "func"), self.column("frameTable", "line"), strict=True)
        frames = [builder.frame(self._frame(function, line)) for function, line in places]
        stacks: list[int] = []
        for prefix, frame in zip(
            self.column("stackTable", "prefix"), self.column("stackTable", "frame"), strict=True
        ):
            parent = EMPTY_STACK if prefix is None else entry(stacks, prefix, "a stack's prefix")
            stacks.append(builder.push(parent, entry(frames, frame, "a stack's frame")))
        return stacks

    def _frame(self, function: object, line: object) -> Frame:
        strings = typed(self._fields.get("stringArray"), list, "the strings")
        name, path, first_line = (
            entry(self.column("funcTable", column), function, "a function")
            for column in ("name", "fileName", "lineNumber")
        )
        path = typed(entry(strings, path, "a file"), str, "a file")
        for pattern, replacement in _SHORTENED:
            path = pattern.sub(replacement, path)
        return frame_from(entry(strings, name, "a name"), path, line, first_line)
