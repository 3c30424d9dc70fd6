"""speedscope's own JSON, with sampled or evented profiles. Each of them becomes a thread."""

from collections.abc import Iterator
from typing import Any

from rbsample.profile.io.fields import entry, number, text, typed
from rbsample.profile.io.foreign.builder import COUNTED, Builder, frame_from
from rbsample.profile.model import NO_LABELS, Batch
from rbsample.profile.samples import Run
from rbsample.profile.stacks import EMPTY_STACK

_NANOSECONDS = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_SHORTEST_PERIOD_NS = 100_000

_Sample = tuple[int, float, float]  # a stack, its weight, and the time since the start if the file tells it


def is_speedscope(document: dict[str, Any]) -> bool:
    return "profiles" in document and isinstance(document.get("shared"), dict)


def read_speedscope(document: dict[str, Any]) -> Batch:
    builder = Builder()
    described = (
        typed(each, dict, "a frame") for each in typed(document["shared"].get("frames"), list, "frames")
    )
    frames = [
        builder.frame(frame_from(each.get("name"), each.get("file"), each.get("line"))) for each in described
    ]
    profiles = [typed(each, dict, "a profile") for each in typed(document["profiles"], list, "the profiles")]
    units = [text(each.get("unit"), "a unit") for each in profiles]
    is_timed = all(unit in _NANOSECONDS for unit in units)
    if not is_timed and len(set(units)) > 1:
        raise ValueError(f"its profiles have different units: {', '.join(sorted(set(units))[:5])}")
    if "bytes" in units:
        builder.batch.notes.append("its unit is bytes, so each sample is a byte")
    timed = []
    for profile, unit in zip(profiles, units, strict=True):
        name = text(profile.get("name") or "", "a profile's name").removeprefix("thread ")
        thread, read = builder.thread(name=name), _evented if profile.get("type") == "evented" else _sampled
        for stack, weight, start in read(profile, frames, builder):
            if not is_timed or weight < 0:  # which add_weight refuses
                builder.add_weight(stack, weight, thread)
            elif ns := round(weight * _NANOSECONDS[unit]):
                timed.append((round(start * _NANOSECONDS[unit]), ns, thread, stack))
    if timed:
        # The file does not count samples. Taking the median for one errs towards too few, and so to caution.
        period_ns = max(_SHORTEST_PERIOD_NS, sorted(each[1] for each in timed)[len(timed) // 2])
        builder.header = builder.header._replace(period_ns=period_ns)
        for start_ns, ns, thread, stack in timed:
            builder.add_run(
                Run(start_ns, ns, max(1, round(ns / period_ns)), thread, stack, COUNTED, NO_LABELS)
            )
    return builder.take_batch()


def _sampled(profile: dict[str, Any], frames: list[int], builder: Builder) -> Iterator[_Sample]:
    samples, weights = (
        typed(profile.get(name), list, f"a profile's {name}") for name in ("samples", "weights")
    )
    if len(samples) != len(weights):
        raise ValueError("a profile has not as many weights as samples")
    for sample, weight in zip(samples, weights, strict=True):
        stack = builder.stack(entry(frames, index, "a frame") for index in typed(sample, list, "a sample"))
        yield stack, number(weight, "a weight"), 0


def _evented(profile: dict[str, Any], frames: list[int], builder: Builder) -> Iterator[_Sample]:
    start = before = number(profile.get("startValue"), "a profile's start")
    open_frames: list[int] = []
    stacks = [EMPTY_STACK]
    for event in typed(profile.get("events"), list, "the events"):
        at = number(typed(event, dict, "an event").get("at"), "an event's time")
        frame = entry(frames, event.get("frame"), "an event's frame")
        if open_frames:
            if at < before:
                raise ValueError("its events are out of order")
            yield stacks[-1], at - before, before - start
        before = at
        if event.get("type") == "O":
            open_frames.append(frame)
            stacks.append(builder.push(stacks[-1], frame))
        elif open_frames and open_frames.pop() == frame:
            stacks.pop()
        else:
            raise ValueError("an event closes a frame that is not the last one opened")
    if open_frames:
        raise ValueError("a frame is never closed")
