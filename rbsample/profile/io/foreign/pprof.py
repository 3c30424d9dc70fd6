"""pprof's protocol buffer, as profile.proto in github.com/google/pprof defines it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from rbsample.profile.io.fields import entry
from rbsample.profile.io.foreign.builder import COUNTED, Builder, frame_from
from rbsample.profile.io.protobuf import Message
from rbsample.profile.model import UNORDERED, Batch, Header, Labels
from rbsample.profile.samples import ACTIVE, ON_CPU, STATE_MASK, Run, state_of
from rbsample.profile.text import escape_control_chars

# Fields of the message Profile.
SAMPLE_TYPE, SAMPLE, MAPPING, LOCATION, FUNCTION, STRING = range(1, 7)
TIME, DURATION, PERIOD_TYPE, PERIOD, COMMENT, DEFAULT_SAMPLE_TYPE = range(9, 15)

_NANOSECONDS = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_STATES = {state_of(status).value: status | ACTIVE for status in range(STATE_MASK + 1)}


class NotPprof(Exception):
    """The format has no mark to know it by, so this is all that can be said of other binary data."""


def read_pprof(data: bytes) -> Batch:
    try:
        profile = Message(data)
        if not profile.all(SAMPLE_TYPE) or profile.all(STRING)[:1] != [b""]:
            raise NotPprof
    except ValueError:
        raise NotPprof from None
    return _Reader(profile).read()


class _Reader:
    def __init__(self, profile: Message) -> None:
        self._profile = profile
        self._builder = Builder()
        self._strings = [
            escape_control_chars(each.decode(errors="surrogateescape")) for each in profile.blobs(STRING)
        ]
        self._functions = {each.number(1): each for each in profile.messages(FUNCTION)}
        self._locations = {each.number(1): each for each in profile.messages(LOCATION)}
        self._frames_of = cache(self._frames)

    def read(self) -> Batch:
        profile, builder = self._profile, self._builder
        types = [(self._string(each, 1), self._string(each, 2)) for each in profile.messages(SAMPLE_TYPE)]
        names = [name for name, _ in types]
        default = self._string(profile, DEFAULT_SAMPLE_TYPE)
        chosen = names.index(default) if default in names else len(types) - 1  # as pprof chooses
        name, unit = types[chosen]
        counts = types.index(("samples", "count")) if ("samples", "count") in types else None
        if name != "samples" and (unit not in _NANOSECONDS or len(types) > 1 + (counts is not None)):
            builder.batch.notes.append(
                f"its {name}, in {unit}, is what is shown; it has {', '.join(names[:9])}"
            )
        period_unit = "".join(self._string(each, 2) for each in profile.messages(PERIOD_TYPE))
        period_ns = profile.number(PERIOD) * _NANOSECONDS.get(period_unit, 0)
        if not 0 < period_ns < 10**12 or unit not in _NANOSECONDS:
            period_ns = Header().period_ns
        builder.header = Header(max(0, profile.number(TIME)), period_ns)

        for sample in profile.messages(SAMPLE):
            values = sample.numbers(2)
            if (value := entry(values, chosen, "a sample's value")) < 0:
                raise ValueError("it has negative values, as a difference of two profiles does")
            stack = builder.stack(
                frame for key in reversed(sample.numbers(1)) for frame in self._frames_of(key)
            )
            thread, status, labels = self._context(sample)
            if unit not in _NANOSECONDS:
                builder.add_weight(stack, value, thread, builder.labels(labels))
            elif ns := value * _NANOSECONDS[unit]:
                samples = max(
                    1, round(ns / period_ns) if counts is None else entry(values, counts, "a count")
                )
                status |= ON_CPU if name.startswith("cpu") else 0
                builder.add_run(Run(0, ns, samples, thread, stack, status, builder.labels(labels)))
                builder.batch.counters[UNORDERED] += samples
        if unit in _NANOSECONDS and profile.number(DURATION) > 0:
            builder.batch.end_ns = profile.number(DURATION)
        return builder.take_batch()

    def _string(self, message: Message, field: int) -> str:
        return entry(self._strings, message.number(field), "a string")

    def _frames(self, key: int) -> list[int]:
        """Those of a location, outermost first. It has several where calls were inlined."""
        if key not in self._locations:
            raise ValueError("a sample has an unknown location")
        location = self._locations[key]
        frames = list(self._lines(location)) or [(f"{location.number(3) % (1 << 64):#x}", "", 0, 0)]
        return [self._builder.frame(frame_from(*fields)) for fields in reversed(frames)]

    def _lines(self, location: Message) -> Iterator[tuple[str, str, int, int]]:
        for line in location.messages(4):
            if (function := self._functions.get(line.number(1))) is None:
                raise ValueError("a location has an unknown function")
            name = self._string(function, 2) or self._string(function, 3)
            yield name, self._string(function, 4), line.number(2), function.number(5)

    def _context(self, sample: Message) -> tuple[int, int, Labels]:
        """The thread, status and tags that a sample's labels give."""
        texts: dict[str, str] = {}
        numbers: defaultdict[str, int] = defaultdict(int)
        for label in sample.messages(3):
            if value := self._string(label, 2):
                texts[self._string(label, 1)] = value
            else:
                numbers[self._string(label, 1)] = label.number(3)
        name = texts.pop("thread", "") or texts.pop("thread name", "")
        status = _STATES[texts.pop("state")] if texts.get("state") in _STATES else COUNTED
        return self._builder.thread(max(0, numbers["pid"]), 0, name), status, tuple(texts.items())
