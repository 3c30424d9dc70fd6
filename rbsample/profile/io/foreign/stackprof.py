"""stackprof's results, from its JSON or its Marshal dump."""

from collections.abc import Iterator
from functools import cache
from statistics import fmean, median
from typing import Any

from rbsample.profile.io.fields import entry, integer, number, text, typed
from rbsample.profile.io.foreign.builder import COUNTED, Builder, frame_from
from rbsample.profile.model import NO_LABELS, UNORDERED, Batch
from rbsample.profile.samples import ON_CPU, Run

_Sample = tuple[list[tuple[Any, Any]], int]  # the id and line of each frame, outermost first; and a count


def is_stackprof(document: dict[str, Any]) -> bool:
    return "mode" in document and isinstance(document.get("frames"), dict)


def read_stackprof(document: dict[str, Any]) -> Batch:
    builder, mode = Builder(), text(document["mode"], "the mode")
    frames = {str(key): typed(value, dict, "a frame") for key, value in document["frames"].items()}
    thread, is_timed = builder.thread(), mode in ("cpu", "wall")

    @cache
    def frame_id(key: int, line: int) -> int:
        fields = typed(frames.get(str(key)), dict, "a frame")
        first_line = fields.get("line")
        return builder.frame(frame_from(fields.get("name"), fields.get("file"), line, first_line))

    if is_timed:
        builder.header = builder.header._replace(period_ns=_period_ns(document, mode))
    else:
        builder.batch.notes.append(f"it is of stackprof's {mode} mode, so its shares are not of time")
    has_stacks = "raw" in document
    if not has_stacks:
        builder.batch.notes.append(
            "it has no stacks, only each method's own samples; give stackprof raw: true"
        )
    status = COUNTED | (ON_CPU if mode == "cpu" else 0)
    for stack_frames, samples in _raw_samples(document) if has_stacks else _own_samples(frames):
        stack = builder.stack(
            frame_id(integer(key, "a frame's id", range(1 << 64)), integer(line, "a line"))
            for key, line in stack_frames
        )
        if not is_timed:
            builder.add_weight(stack, samples, thread)
        elif samples:
            builder.add_run(
                Run(0, samples * builder.header.period_ns, samples, thread, stack, status, NO_LABELS)
            )
            if not has_stacks:
                builder.batch.counters[UNORDERED] += samples
    return builder.take_batch()


def _period_ns(document: dict[str, Any], mode: str) -> int:
    """Every sample weighs alike, as in stackprof's reports. The kernel's timers seldom keep the interval."""
    microseconds = number(document.get("interval"), "the interval")
    gaps = [
        abs(number(gap, "a time")) for gap in typed(document.get("raw_timestamp_deltas", []), list, "times")
    ]
    if gaps:  # in cpu mode, a long gap is a time in which the program waited
        microseconds = max(microseconds, fmean(gaps) if mode == "wall" else median(gaps))
    return max(1, round(1000 * microseconds))


def _raw_samples(document: dict[str, Any]) -> Iterator[_Sample]:
    """`raw` holds, again and again: a depth, so many frames, and a count. `raw_lines` has the same shape."""
    raw = typed(document["raw"], list, "the stacks")
    lines = typed(document.get("raw_lines", []), list, "the lines")
    at = 0
    while at < len(raw):
        end = at + 1 + integer(raw[at], "a stack's depth")
        count, keys = integer(entry(raw, end, "a count"), "a count"), raw[at + 1 : end]
        yield (
            list(zip(keys, lines[at + 1 : end] if len(lines) == len(raw) else [0] * len(keys), strict=True)),
            count,
        )
        at = end + 1


def _own_samples(frames: dict[str, dict[str, Any]]) -> Iterator[_Sample]:
    for key, fields in frames.items():
        left = integer(fields.get("samples", 0), "a count")
        for line, counts in typed(fields.get("lines", {}), dict, "the lines").items():
            own = min(
                left, integer(entry(counts, 1, "a count") if isinstance(counts, list) else counts, "a count")
            )
            left -= own
            yield [(int(key), max(0, int(line)))], own
        yield [(int(key), 0)], left
