"""Compiled Ruby code: its label, file and lines."""

import re
from dataclasses import dataclass

from rbsample.profile.text import escape_control_chars
from rbsample.ruby.objects.basic import Objects, read_fields, signed
from rbsample.ruby.objects.cache import NameCache
from rbsample.ruby.objects.lines import LineEntry, LineTable
from rbsample.target.memory import WORD, BadMemory

_MAX_NESTED_EVALS = 1000
_INT = (1 << 32) - 1
_OWN_LABELS = ("<main>", "<compiled>", "singleton class", "<top (required)>")
_NESTING = re.compile(r"((?:block(?: \(\d+ levels\))?|rescue|ensure) in )*")
_NOT_A_METHOD = re.compile(r"<[a-z].*>|singleton class|")  # as <main> and <class:Foo> are not
_HANDLER = re.compile(r"(?:rescue|ensure) in ")


@dataclass(slots=True)
class Iseq:
    nesting: str  # such as "block in "
    base_label: str
    is_method: bool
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
    def __init__(self, objects: Objects, names: NameCache) -> None:
        self._objects = objects
        self._names = names
        self._memory = objects.memory
        layout = self._layout = objects.layout
        self._head = layout.unpacker("iseq", "flags body")
        self._body = layout.unpacker(
            "body",
            "type code_words code path absolute_path label first_line "
            "lines line_count line_index builtin_attrs",
        )
        self._line_entry = LineEntry.of(layout)
        self._first_line_is_fixnum = layout.fields["body.first_line"].size == WORD

    def read(self, address: int) -> Iseq:
        return self.read_body(self._body_of(address))

    def read_body(self, body: int) -> Iseq:
        constants = self._objects.constants
        fields = read_fields(self._memory, self._body, body)
        kind, words, code, path, absolute_path, label, first_line, lines, line_count, line_index = fields[:10]
        attributes = fields[10]
        if kind == constants["ISEQ_TYPE_EVAL"] and constants["EVAL_HAS_PARENTS_LABEL"]:
            label = self._label_around_eval(body)
        label_text = self._objects.string(label, () if kind == constants["ISEQ_TYPE_METHOD"] else _OWN_LABELS)
        split = match.end() if (match := _NESTING.match(label_text)) else 0
        nesting = label_text[:split]
        if constants["RESCUE_REPLACES_PARENT"]:
            nesting = _HANDLER.sub("", nesting)
        path_text, is_internal = self._names.get("path", path, self._path)
        if absolute_path and self._objects.is_a(absolute_path, "RUBY_T_STRING"):
            path_text = self._names.get("path", absolute_path, self._path)[0]
        return Iseq(
            nesting=nesting,
            base_label=label_text[split:],
            is_method=kind == constants["ISEQ_TYPE_METHOD"],
            is_in_method=not _NOT_A_METHOD.fullmatch(label_text, split),
            is_handler=kind in (constants["ISEQ_TYPE_RESCUE"], constants["ISEQ_TYPE_ENSURE"]),
            passes_for_c=bool(
                (is_internal and constants["INTERNAL_IS_C"])
                or attributes & constants.get("BUILTIN_ATTR_C_TRACE", 0)
            ),
            path=path_text,
            first_line=signed((first_line >> 1 if self._first_line_is_fixnum else first_line) & _INT, 32),
            code=code,
            # The body, which says where in the file the code starts and ends, is fingerprint enough for it.
            lines=LineTable(self._names.memory, self._line_entry, lines, line_count, line_index, words),
        )

    def _label_around_eval(self, body: int) -> int:
        for _ in range(_MAX_NESTED_EVALS):
            body = self._body_of(self._memory.word(body + self._layout.offset("body.parent_iseq")))
            kind, label = read_fields(self._memory, self._layout.unpacker("body", "type label"), body)
            if kind != self._objects.constants["ISEQ_TYPE_EVAL"]:
                return label
        raise BadMemory("evals without end")

    def _body_of(self, address: int) -> int:
        flags, body = read_fields(self._memory, self._head, address)
        if self._objects.memo_type(flags) != self._objects.constants["imemo_iseq"]:
            raise BadMemory(f"{address:#x} is not an iseq")
        return body

    def _path(self, value: int) -> tuple[str, bool]:
        """The real path if there is one, else the path as given; and whether it is one of Ruby's own."""
        objects = self._objects
        real = 0
        if objects.is_a(value, "RUBY_T_ARRAY"):
            value, real, *_ = *objects.array_items(value, 2), 0, 0
        given = objects.string(value)
        is_internal = given.startswith("<internal:")
        return objects.string_if_any(real) or given, is_internal
