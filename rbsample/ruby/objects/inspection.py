"""Values as short text in the manner of Ruby's `inspect`, with secrets masked."""

import re
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from rbsample.privacy.secrets import MASKED, is_secret_name, masked_shapes, masked_text
from rbsample.privacy.shapes import well_formed_id
from rbsample.privacy.sql import without_literals
from rbsample.privacy.sql_tokens import Dialect
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.locals import GIVEN_BLOCK
from rbsample.ruby.objects.basic import read_fields
from rbsample.ruby.objects.numbers import float_if_any, unix_ns_of
from rbsample.ruby.objects.values import Values
from rbsample.target.memory import BadMemory

UNREADABLE = "(unreadable)"

_MORE = "…"
_MAX_DEPTH = 3
_MAX_ITEMS = 12
_MAX_STRING_BYTES = 120
_MAX_INTEGER_BYTES = 64
_WIDTH = 300  # no further item is begun once a value's text is this long
_SECONDS = 20.0  # for all the values of one Inspector
_LOOKAHEAD_BYTES = 120  # so that a secret is recognised where only its start would be shown

_SQL = re.compile(r"\s*(?:SELECT|INSERT|UPDATE|DELETE|WITH)\s")
_ID_NAME = re.compile(r"(?:\b|_)j?id\b")
_COLUMN_NAME = re.compile("[a-z_]*")
_PLAIN_SYMBOL = re.compile(
    r"(?:@@?|\$)?[^\W\d]\w*[?!=]?|\[\]=?|[-+]@?|\*\*?|[/%&|^~`]|<=>|<<|>>|[<>]=?|===?|[=!]~|!=?"
)
_LABEL = re.compile(r"[^\W\d]\w*[?!]?")
_NANOSECONDS = 10**9


class Inspector:
    """Runs none of the target's code, so an object's own `inspect` method has no effect."""

    def __init__(self, values: Values, show_secrets: bool = False) -> None:
        self.secrets: set[int] = set()  # Strings met under a secret name, and now masked under any
        self._values = values
        self._objects = objects = values.objects
        self._masks = not show_secrets
        self._deadline = time.monotonic() + _SECONDS
        self._room = 0
        self._open: list[int] = []  # the containers that are being written, outermost first
        constants = objects.constants
        self._specials = {0: "false", constants["RUBY_Qtrue"]: "true", constants["RUBY_Qnil"]: "nil"}
        writers: dict[str, Callable[[int], str]] = {
            "STRING": self._string,
            "BIGNUM": self._number,
            "FLOAT": self._float,
            "RATIONAL": self._rational,
            "COMPLEX": self._complex,
            "REGEXP": self._regexp,
            "ARRAY": self._array,
            "HASH": self._hash,
            "STRUCT": self._struct,
            "OBJECT": self._object,
            "DATA": self._data,
            "CLASS": self._module,
            "MODULE": self._module,
            "FILE": self._opaque,
            "MATCH": self._opaque,
        }
        self._writers = {constants[f"RUBY_T_{name}"]: writer for name, writer in writers.items()}

    def inspect(self, value: int, name: str = "") -> str:
        """`name` is that of the variable which holds the value."""
        if time.monotonic() > self._deadline:
            return "(not read: out of time)"
        self._room = _WIDTH
        return escape_control_chars(self._named(name, value))

    def _named(self, name: str | None, value: int) -> str:
        room = self._room
        try:
            text = MASKED if self._is_secret(name, value) else self._id(name, value) or self._write(value)
        except BadMemory:
            text = UNREADABLE
        self._room = room
        return self._spend(text)

    def _is_secret(self, name: str | None, value: int) -> bool:
        if not (self._masks and name and is_secret_name(name)) or value in self._specials:
            return value in self.secrets
        if self._objects.is_a(value, "RUBY_T_STRING"):
            text = self._objects.raw_string(value, _MAX_STRING_BYTES)[0]
            if not ("key" in name and _COLUMN_NAME.fullmatch(text)):  # one frozen "id" is in every record
                self.secrets.add(value)
        return True

    def _id(self, name: str | None, value: int) -> str:
        """The id of a job or a record, which under another name would pass for a token."""
        text = self._objects.string_if_any(value) if name and _ID_NAME.search(name) else None
        return f'"{text}"' if text and well_formed_id(text) else ""

    def _spend(self, text: str) -> str:
        self._room -= len(text) + len(", ")
        return text

    def _write(self, value: int) -> str:
        if value == GIVEN_BLOCK:
            return "#<Proc>"
        if value in self._specials:
            return self._specials[value]
        if value & 1:
            return self._number(value)
        if value & 3 == 2:
            return self._float(value)
        if (symbol := self._values.ids.symbol_name(value)) is not None:
            symbol = masked_shapes(symbol) if self._masks else symbol
            return f":{symbol}" if _PLAIN_SYMBOL.fullmatch(symbol) else f':"{symbol[:_MAX_STRING_BYTES]}"'
        writer = self._writers.get(self._objects.type_of(value))
        return writer(value) if writer else UNREADABLE

    def _number(self, value: int) -> str:
        text = self._integer(value)
        return masked_shapes(text) if self._masks else text

    def _integer(self, value: int) -> str:
        return str(self._objects.integer(value, _MAX_INTEGER_BYTES))

    def _float(self, value: int) -> str:
        number = float_if_any(self._objects, value)
        return UNREADABLE if number is None else _float_text(number)

    def _rational(self, value: int) -> str:
        return "({}/{})".format(*map(self._integer, self._fields("rational", "numerator denominator", value)))

    def _complex(self, value: int) -> str:
        parts = self._fields("complex", "real imaginary", value)
        if any(self._objects.is_a(part, "RUBY_T_COMPLEX") for part in parts):
            return UNREADABLE
        real, imaginary = map(self._write, parts)
        return f"({real}{'' if imaginary.startswith('-') else '+'}{imaginary}i)"

    def _regexp(self, value: int) -> str:
        source = self._objects.memory.word(value + self._objects.layout.offset("regexp.source"))
        text, size = self._start_of(source)
        return f"/{text}{_MORE * (size > _MAX_STRING_BYTES)}/"

    def _string(self, value: int) -> str:
        text, size = self._start_of(value)
        text = text.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{text}{_MORE}" ({size} bytes)' if size > _MAX_STRING_BYTES else f'"{text}"'

    def _start_of(self, string: int) -> tuple[str, int]:
        """As much of a String as is shown, and its size in bytes."""
        if self._masks:
            text, size = self._objects.raw_string(string, _MAX_STRING_BYTES + _LOOKAHEAD_BYTES)
            shown = masked_text(without_literals(text, Dialect.UNKNOWN) if _SQL.match(text) else text)
            if shown != text:
                return shown[:_MAX_STRING_BYTES] if size > _MAX_STRING_BYTES else shown, size
        return self._objects.raw_string(string, _MAX_STRING_BYTES)

    def _array(self, value: int) -> str:
        items = self._objects.array_items(value, _MAX_ITEMS)
        # In ["password", "x"], as headers and Redis commands are held, the item before is the name.
        names = [None, *map(self._name_in, items)]
        texts = map(self._named, names, items)
        return f"[{self._listed(value, texts, self._objects.array_span(value)[1])}]"

    def _name_in(self, item: int) -> str | None:
        try:
            text = self._values.text(item) if self._masks else None
        except BadMemory:
            return None
        return text if text and re.fullmatch(r"[\w.-]+", text) else None

    def _hash(self, value: int) -> str:
        tables = self._values.tables
        texts = (self._pair(*pair) for pair in tables.hash_pairs(value, _MAX_ITEMS))
        return f"{{{self._listed(value, texts, tables.hash_size(value))}}}"

    def _pair(self, key: int, value: int) -> str:
        text = self._named(None, key)
        start = f"{text[1:]}:" if text[0] == ":" and _LABEL.fullmatch(text, 1) else f"{text} =>"
        return f"{start} {self._named('key' if text == UNREADABLE else text, value)}"

    def _struct(self, value: int) -> str:
        members, lineage = self._values.members(value), self._lineage(value)
        if "Range" in lineage and (flag := self._objects.constants.get("RANGE_FL_EXCL")):
            is_exclusive = self._objects.memory.word(value) & flag
            members["excl"] = self._objects.constants["RUBY_Qtrue"] if is_exclusive else 0
        if "Range" in lineage and len(members) == 3 and len(self._open) <= _MAX_DEPTH:
            *ends, excludes = members.values()
            self._open.append(value)
            first, last = (self._named(None, end) for end in ends)
            self._open.pop()
            first, last = (text * (text != "nil" or first == last) for text in (first, last))
            return f"{first}{'...' if self._specials.get(excludes) == 'true' else '..'}{last}"
        title = f"{'data' if 'Data' in lineage else 'struct'} {lineage[0]}".rstrip()
        return self._with_fields(value, title, members)

    def _object(self, value: int) -> str:
        variables = self._values.variables.of(value)
        title = self._title(value)
        if "@hash" in variables and "Set" in self._lineage(value):
            tables, members = self._values.tables, variables["@hash"]
            keys = [key for key, _ in tables.hash_pairs(members, _MAX_ITEMS)]
            return self._set(value, keys, tables.hash_size(members))
        if "mesg" in variables:  # an exception's message
            variables = {"message": variables["mesg"]} | variables
        shown = {name: item for name, item in variables.items() if name[0] == "@" or name == "message"}
        # ActiveModel::Attribute and its like hold the name of a column or a header beside its value.
        if is_secret_name(self._name_in(shown.get("@name", 0)) or ""):
            return f"#<{title} @name={self._named(None, shown['@name'])}, {MASKED}>"
        return self._with_fields(value, title, shown)

    def _data(self, value: int) -> str:
        address = self._objects.typed_data(value)[1]
        lineage = self._lineage(value)  # a core need not hold the type's name, which is in Ruby's binary
        if "Time" in lineage:
            return self._time(value)
        if "Set" in lineage and self._objects.layout.has("set.entries"):
            return self._set(value, *self._values.tables.set_items(address, _MAX_ITEMS))
        return self._opaque(value)

    def _time(self, value: int) -> str:
        try:
            seconds, nanoseconds = divmod(unix_ns_of(self._objects, value), _NANOSECONDS)
            moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
        except ArithmeticError:
            return "#<Time>"
        return f"{moment}{f'.{nanoseconds:09}'.rstrip('0').rstrip('.')} UTC"

    def _set(self, value: int, items: list[int], size: int) -> str:
        return f"{self._title(value)}[{self._listed(value, (self._named(None, it) for it in items), size)}]"

    def _module(self, value: int) -> str:
        kind = "Class" if self._objects.is_a(value, "RUBY_T_CLASS") else "Module"
        return self._values.module_name(value) or f"#<{kind}>"

    def _opaque(self, value: int) -> str:
        return f"#<{self._title(value)}>"

    def _with_fields(self, value: int, title: str, fields: dict[str, int]) -> str:
        texts = (f"{self._spend(name)}={self._named(name, item)}" for name, item in fields.items())
        return f"#<{title} {self._listed(value, texts, len(fields))}>" if fields else f"#<{title}>"

    def _listed(self, container: int, texts: Iterable[str], size: int) -> str:
        """As many of `texts`, which are made on demand, as there is room for."""
        if container in self._open:
            return "..."
        if size and len(self._open) >= _MAX_DEPTH:
            return _MORE
        self._open.append(container)
        shown: list[str] = []
        remaining = iter(texts)
        try:
            while len(shown) < _MAX_ITEMS and self._room > 0 and (text := next(remaining, None)):
                shown.append(text)
        finally:
            self._open.pop()
        return ", ".join(shown + [f"{_MORE} {size - len(shown)} more"] * (size > len(shown)))

    def _title(self, value: int) -> str:
        return self._values.class_name(value) or "(anonymous)"

    def _lineage(self, value: int) -> list[str]:
        variables = self._values.variables
        return [self._values.module_name(each) for each in variables.lineage(variables.class_of(value))] or [
            ""
        ]

    def _fields(self, struct_name: str, names: str, value: int) -> tuple[int, ...]:
        return read_fields(self._objects.memory, self._objects.layout.unpacker(struct_name, names), value)


def _float_text(number: float) -> str:
    text = repr(number).replace("inf", "Infinity").replace("nan", "NaN")
    return text.replace("e", ".0e") if "e" in text and "." not in text else text
