"""Compiled Ruby code: its label, file and lines, decoded from a copy."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from rbsample.profile.text import escape_control_chars
from rbsample.ruby.objects.basic import NOT_IN_CORE, Objects, signed
from rbsample.ruby.objects.lines import LineEntry, LineTable
from rbsample.target.coredump.memory import CoreMemory
from rbsample.target.memory import WORD, BadMemory

TEXT_HEADER = struct.Struct("<QQ")  # the flags that hold a String's encoding, and its whole length

_MAX_PATHS = 4096
_COMMON_TEXTS = 256
_INT = (1 << 32) - 1
_OWN_LABELS = ("<main>", "<compiled>", "singleton class", "<top (required)>")
_NESTING = re.compile(r"((?:block(?: \(\d+ levels\))?|rescue|ensure) in )*")
_NOT_A_METHOD = re.compile(r"<[a-z].*>|singleton class|")  # as <main> and <class:Foo> are not
_HANDLER = re.compile(r"(?:rescue|ensure) in ")


class IseqCopy(NamedTuple):
    """A text is a TEXT_HEADER and then the bytes, if they could be read. It is empty if it is no String."""

    body: bytes  # the rb_iseq_constant_body
    label: bytes
    path: bytes
    real_path: bytes
    lines: bytes  # the table's entries, and then its index


@dataclass(slots=True)
class Iseq:
    nesting: str  # such as "block in "
    base_label: str
    is_in_method: bool
    is_handler: bool  # a rescue or ensure clause
    passes_for_c: bool  # Ruby's backtrace shows it as a C method
    path: str
    first_line: int
    code: int  # the address of its instructions
    lines: LineTable

    def name(self, prefix: str) -> str:
        return escape_control_chars(self.nesting + (prefix if self.is_in_method else "") + self.base_label)


class Iseqs:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        layout, constants = objects.layout, objects.constants
        self._body = layout.unpacker("body", "type code first_line line_count builtin_attrs")
        self._line_entry = LineEntry.of(layout)
        first_line = layout.fields.get("body.first_line")
        self._first_line_shift = int(bool(first_line and first_line.size == WORD))  # then it is a Fixnum
        self._method_type = constants["ISEQ_TYPE_METHOD"]
        self._handler_types = constants["ISEQ_TYPE_RESCUE"], constants["ISEQ_TYPE_ENSURE"]
        self._c_attribute = constants.get("BUILTIN_ATTR_C_TRACE", 0)
        self._path = lru_cache(_MAX_PATHS)(self._decode_path)
        self.common_text = lru_cache(_COMMON_TEXTS)(self.text)  # for those that recur, as a request's do

    def decode(self, copy: Sequence[bytes]) -> Iseq:
        """Takes the parts of an IseqCopy. Raises BadMemory."""
        body, label, path, real_path, lines = copy
        if not body:
            raise BadMemory("an iseq that could not be copied")
        kind, code, first_line, line_count, attributes = self._body.unpack(body[self._body.start :])
        text = self.text(label, () if kind == self._method_type else _OWN_LABELS)
        split = match.end() if " " in text and (match := _NESTING.match(text)) else 0
        nesting = text[:split]
        if nesting and self._objects.constants["RESCUE_REPLACES_PARENT"]:
            nesting = _HANDLER.sub("", nesting)
        path_text, is_internal_c = self._path(path, real_path)
        return Iseq(
            nesting,
            text[split:],
            not _NOT_A_METHOD.fullmatch(text, split),
            kind in self._handler_types,
            is_internal_c or bool(attributes & self._c_attribute),
            path_text,
            signed(first_line >> self._first_line_shift & _INT, 32),
            code,
            LineTable(self._line_entry, lines, line_count),
        )

    def _decode_path(self, path: bytes, real_path: bytes) -> tuple[str, bool]:
        """The real path if there is one, else the path as given; and whether its code passes for C."""
        given = self.text(path)
        is_internal_c = given.startswith("<internal:") and self._objects.constants["INTERNAL_IS_C"] != 0
        return (self.text(real_path) if real_path else "") or given, is_internal_c

    def text(self, copy: bytes, literals: Sequence[str] = ()) -> str:
        """From a TEXT_HEADER and bytes.

        Ruby's own literals stay in its binary. In a core without it, `literals` are told by length.
        """
        if not copy:
            raise BadMemory("a label or a path that is no String")
        flags, length = TEXT_HEADER.unpack_from(copy)
        if (data := copy[TEXT_HEADER.size :]) or not length:
            return escape_control_chars(self._objects.decode_text(data, flags))
        if not isinstance(self._objects.memory, CoreMemory):
            raise BadMemory("a label or a path whose bytes are unmapped")
        return next((text for text in literals if len(text) == length), NOT_IN_CORE)
