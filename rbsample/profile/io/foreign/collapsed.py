"""Collapsed stacks: `outer;inner COUNT` on each line."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator

from rbsample.profile.analysis.names import C_SUFFIX, NATIVE_SUFFIX, UNKNOWN_PATH
from rbsample.profile.frames import UNREADABLE, Frame, Kind, NativeCode
from rbsample.profile.io import limits
from rbsample.profile.io.foreign.builder import Builder
from rbsample.profile.io.streams import Stream, lines
from rbsample.profile.model import UNREADABLE_SAMPLES, UNTIMED, Batch
from rbsample.profile.samples import ACTIVE, RUNNING
from rbsample.profile.text import escape_control_chars

_COUNT = re.compile(rb"(\d{1,20})(?:\.0*)?")
_NUMBER = re.compile(rb"[-+]?[\d.,]+")
_LINE = re.compile("0|-?[1-9][0-9]{0,8}")
_LIBRARY = re.compile(r"\((?:gem|stdlib) .+\)")
_MARKER = re.compile(r"\([^()]+\)")
_SHOWN = 40


def read_collapsed(stream: Stream) -> Iterator[Batch]:
    builder = Builder(lambda text: frame_from_text(text.decode("utf-8", "surrogateescape").strip()))
    thread = builder.thread()

    def read(line: bytes) -> None:
        line = line.removeprefix(BOM_UTF8).rstrip()  # files that were joined have one each
        if line.startswith(b"# ") or line in (b"#", b""):
            return
        stack, samples = _split(line)
        if samples:
            builder.add(stack.split(b";") if stack else [], samples, thread, RUNNING | ACTIVE)
            builder.batch.counters[UNTIMED] += samples
            if stack.endswith(UNREADABLE.name.encode()):
                builder.batch.counters[UNREADABLE_SAMPLES] += samples

    return builder.batches(lines(stream), read)


def _split(line: bytes) -> tuple[bytes, int]:
    *before, last = line.rsplit(None, 1)
    stack = before[0].strip(b";") if before else b""
    found = _COUNT.fullmatch(last)
    if found is None or last == line:  # rbspy does write an empty stack, but with its space
        raise ValueError(f"expected frames, a space and a whole number, but it ends in {_end_of(line)}")
    if before and len(words := stack[-_SHOWN:].split()) > 1 and _NUMBER.fullmatch(words[-1]):
        raise ValueError(f"expected one count, but it ends in two numbers: {_end_of(line)}")
    limits.SAMPLES.check(int(found[1]))
    return stack, int(found[1])


def _end_of(line: bytes) -> str:
    end = escape_control_chars(line[-_SHOWN:].decode("utf-8", "surrogateescape"))
    return f"'…{end}'" if len(line) > _SHOWN else f"'{end}'"


def frame_from_text(text: str) -> Frame:
    """The frame that the collapsed format writes as `text`. Text of any other shape is all name."""
    located, _, number = text.rpartition(":")
    name, _, path = located.partition(" - ")
    if path and _LINE.fullmatch(number):
        name, path, line = escape_control_chars(name), sys.intern(escape_control_chars(path)), int(number)
        for suffix, kind in ((C_SUFFIX, Kind.C_METHOD), (NATIVE_SUFFIX, Kind.NATIVE)):
            if name.endswith(suffix):
                return Frame(name.removesuffix(suffix), path, line, kind)
        return Frame(name, path, line)
    text = escape_control_chars(text)
    if text.endswith(ending := f"{C_SUFFIX} - {UNKNOWN_PATH}"):
        return Frame(text.removesuffix(ending), kind=Kind.C_METHOD)
    name, is_native, binary = text.partition(f"{NATIVE_SUFFIX} - ")
    if is_native:
        return Frame(name, kind=Kind.NATIVE, code=NativeCode(binary, "", 0))
    if text.startswith("(garbage collection"):
        return Frame(text, kind=Kind.GC)
    if _LIBRARY.fullmatch(text):
        return Frame(text, kind=Kind.GROUP)
    text = text or UNKNOWN_PATH
    return Frame(text, kind=Kind.MARKER if _MARKER.fullmatch(text) else Kind.RUBY)
