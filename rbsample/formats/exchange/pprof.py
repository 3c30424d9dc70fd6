"""pprof's gzipped protocol buffer, as profile.proto in github.com/google/pprof defines it.

Ids are given out in the order of `CallTree.walk`, so the bytes don't depend on the order of the samples.
"""

import gzip
from array import array
from collections.abc import Callable, Hashable, Iterator
from io import BufferedWriter
from typing import BinaryIO, Generic, TypeVar

from rbsample.formats.registry import FormatOptions
from rbsample.profile.analysis.calltree import CallTree
from rbsample.profile.analysis.names import display_name, file_of
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame
from rbsample.profile.io.foreign import pprof as field
from rbsample.profile.io.protobuf import number, numbers, sized, varint
from rbsample.profile.model import Labels, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import state_of

_SAMPLE_LOCATIONS, _SAMPLE_VALUES, _SAMPLE_LABEL = range(1, 4)
_LOCATION_LINE = 4

_RUBY_MAPPING = ("ruby", "")
_OWN_LABELS = ("pid", "thread", "state")

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class _Memo(dict[_Key, _Value], Generic[_Key, _Value]):
    def __init__(self, make: Callable[[_Key], _Value]) -> None:
        self._make = make

    def __missing__(self, key: _Key) -> _Value:
        value = self[key] = self._make(key)
        return value


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    with gzip.GzipFile("", "wb", 5, out, mtime=0) as zipped, BufferedWriter(zipped, 1 << 18) as buffered:
        buffered.writelines(_Encoder(profile).messages(options))


class _Encoder:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._strings: _Memo[str, int] = _Memo(lambda _: len(self._strings))
        self._strings[""] = 0
        # A location is a frame, followed by those that were inlined into it at the same address.
        self._locations: _Memo[tuple[Frame, ...], bytes] = _Memo(lambda _: varint(len(self._locations) + 1))
        self._labels = _Memo(self._labels_of)
        self._encoded_labels = _Memo(self._encode_labels)

    def messages(self, options: FormatOptions) -> Iterator[bytes]:
        profile, strings = self._profile, self._strings
        time_type = numbers(strings["cpu" if options.mode is Mode.CPU else "wall"], strings["nanoseconds"])
        yield sized(field.SAMPLE_TYPE, numbers(strings["samples"], strings["count"]))
        yield sized(field.SAMPLE_TYPE, time_type)
        yield from self._samples()
        yield from self._code()
        if options.filters:
            yield number(field.COMMENT, strings[f"Filtered with {options.filters}"])
        yield from (sized(field.STRING, string.encode()) for string in strings)
        yield number(field.TIME, profile.header.start_unix_ns) + number(field.DURATION, profile.duration_ns)
        yield sized(field.PERIOD_TYPE, time_type) + number(field.PERIOD, profile.header.period_ns)

    def _samples(self) -> Iterator[bytes]:
        runs = self._profile.runs
        last_run = array("i", [-1]) * len(self._profile.stacks)
        run_before = array("i")  # with the same stack
        for index, stack in enumerate(runs.stacks):
            run_before.append(last_run[stack])
            last_run[stack] = index
        for locations, stacks in self._stacks():
            totals: dict[Labels, tuple[int, int]] = {}
            for stack in stacks:
                run = last_run[stack]
                while run >= 0:
                    labels = self._labels[runs.threads[run], runs.statuses[run], runs.labels[run]]
                    samples, ns = totals.get(labels, (0, 0))
                    totals[labels] = samples + runs.samples[run], ns + runs.durations[run]
                    run = run_before[run]
            for labels, (samples, ns) in sorted(totals.items()):
                values = sized(_SAMPLE_VALUES, varint(samples) + varint(ns))
                yield sized(field.SAMPLE, locations + values + self._encoded_labels[labels])

    def _stacks(self) -> Iterator[tuple[bytes, list[int]]]:
        """The field of location ids for each stack that was sampled, with that stack's ids in the profile."""
        weights = Weights(self._profile.stacks, self._profile.runs)
        self_samples = weights.self_samples.__getitem__
        path: list[tuple[tuple[Frame, ...], int]] = []  # each frame's location, and its place in `ids`
        ids: list[bytes] = []
        for depth, frame, stacks in CallTree(weights, lambda frame: frame).walk():
            del path[depth:]
            location, at = path[-1] if path else ((), -1)
            if frame.code and location and _is_inlined_into(frame, location[-1]):
                location += (frame,)
            else:
                if location and location[-1].code:  # a sibling may have made its location longer
                    ids[at] = self._locations[location]
                location, at = (frame,), at + 1
            path.append((location, at))
            ids[at:] = (self._locations[location],)
            if any(map(self_samples, stacks)):
                yield sized(_SAMPLE_LOCATIONS, b"".join(reversed(ids))), stacks

    def _labels_of(self, key: tuple[int, int, int]) -> Labels:
        thread_key, status, tags = key
        thread = self._profile.threads[thread_key]
        pid = self._profile.processes[thread.process].pid
        own = str(pid or ""), thread.name or str(thread.tid or ""), state_of(status).value
        labels = dict(zip(_OWN_LABELS, own, strict=True))
        labels.update((f"tag_{k}" if k in _OWN_LABELS else k, v) for k, v in self._profile.labels[tags])
        return tuple(sorted(pair for pair in labels.items() if pair[1]))

    def _encode_labels(self, labels: Labels) -> bytes:
        encoded = b""
        for key, value in labels:
            # pprof takes `-tagfocus pid=12` for a range of numbers, and would find no such string.
            text, amount = (0, int(value)) if key == "pid" else (self._strings[value], 0)
            encoded += sized(_SAMPLE_LABEL, numbers(self._strings[key], text, amount))
        return encoded

    def _code(self) -> Iterator[bytes]:
        """The locations, and the functions and mappings that they refer to."""
        functions: dict[tuple[str, str, int], int] = {}
        mappings = {_RUBY_MAPPING: 1}
        ends = {1: 1}
        for location_id, frames in enumerate(self._locations, 1):
            code = frames[0].code
            mapping = mappings.setdefault(code[:2], len(mappings) + 1) if code else 1
            address = code.offset if code else 0
            ends[mapping] = max(ends.get(mapping, 0), address + 1)
            message = numbers(location_id, mapping, address)
            for frame in reversed(frames):
                function = display_name(frame), file_of(frame), max(0, frame.first_line)
                line = numbers(functions.setdefault(function, len(functions) + 1), frame.line)
                message += sized(_LOCATION_LINE, line)
            yield sized(field.LOCATION, message)
        strings = self._strings
        for (name, path, first_line), function_id in functions.items():
            # With a system name, pprof would "demangle" <main> and <=>.
            yield sized(field.FUNCTION, numbers(function_id, strings[name], 0, strings[path], first_line))
        for (binary, build_id), mapping in mappings.items():
            # The four flags say that it has its symbols, so pprof looks for no binary.
            names = strings[binary], strings[build_id]
            yield sized(field.MAPPING, numbers(mapping, 0, ends[mapping], 0, *names, 1, 1, 1, 1))


def _is_inlined_into(frame: Frame, caller: Frame) -> bool:
    return bool(frame.code and caller.code and frame.code.inlined and frame.code[:3] == caller.code[:3])
