"""Collapsed stacks: `outer;inner COUNT` on each line."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator

from rbsample.errors import RecordingError
from rbsample.profile.analysis.names import C_SUFFIX, NATIVE_SUFFIX, UNKNOWN_PATH
from rbsample.profile.frames import Frame, Kind, NativeCode
from rbsample.profile.io.foreign.builder import LineBuilder
from rbsample.profile.io.streams import Stream, lines
from rbsample.profile.model import Batch
from rbsample.profile.text import escape_control_chars

_WEIGHT = re.compile(rb"(\d{1,19})(?:\.0*|(\.\d+))?")
# A class with no name gives a frame such as `#<Class:0x01>#run`.
_COMMENT = re.compile(rb"#(?:\s|$|[^<;][^;]*$)")
_MOST_STRAY_AHEAD = 1000  # lines by which those that are no stack may outnumber those that are
_NUMBER = re.compile(rb"[-+]?[\d.,]+")
_LINE = re.compile("0|-?[1-9][0-9]{0,8}")
_LIBRARY = re.compile(r"\((?:gem|stdlib) .+\)")
_MARKER = re.compile(r"\([^()]+\)")
_SHOWN = 40


def read_collapsed(stream: Stream) -> Iterator[Batch]:
    builder = LineBuilder(lambda text: frame_from_text(text.decode("utf-8", "surrogateescape").strip()))
    thread, sieve = builder.thread(), _Sieve()

    def read(line: bytes) -> None:
        stack, weight = _split(line)
        if weight:
            builder.add_weight(builder.stack_of(stack.split(b";") if stack else []), weight, thread)

    for batch in builder.batches(sieve.stack_lines(stream), read):
        if sieve.stray:
            what = "1 line that is" if sieve.stray == 1 else f"{sieve.stray:,} lines that are"
            batch.notes.append(f"skipped {what} no stack; {sieve.first_fault}")
        yield batch


class _Sieve:
    """Skips comments, and counts stray lines. A file that has more of those than of stacks is refused."""

    def __init__(self) -> None:
        self.stray = 0
        self.first_fault = ""

    def stack_lines(self, stream: Stream) -> Iterator[tuple[int, bytes]]:
        good = 0
        for number, line in lines(stream):
            line = line.removeprefix(BOM_UTF8).rstrip()  # files that were joined have one each
            if not line or _COMMENT.match(line):
                continue
            try:
                _split(line)
            except ValueError as error:
                self.stray += 1
                self.first_fault = self.first_fault or f"line {number}: {error}"
                if self.stray > good + _MOST_STRAY_AHEAD:
                    break
            else:
                good += 1
                yield number, line
        if self.stray > good:
            raise RecordingError(self.first_fault)


def _split(line: bytes) -> tuple[bytes, float]:
    *before, last = line.rsplit(None, 1)
    stack = before[0].strip(b";") if before else b""
    found = _WEIGHT.fullmatch(last)
    if found is None or last == line:  # rbspy does write an empty stack, but with its space
        raise ValueError(f"expected frames, a space and a number, but it ends in {_end_of(line)}")
    if before and len(words := stack[-_SHOWN:].split()) > 1 and _NUMBER.fullmatch(words[-1]):
        raise ValueError(f"expected one count, but it ends in two numbers: {_end_of(line)}")
    return stack, float(last) if found[2] else int(found[1])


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
