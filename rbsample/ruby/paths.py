"""Paths of reads from a frame to a value: this local, that key, these bytes.

The compiled core follows them at the tick (paths.c). `follow` does the same in Python.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from rbsample.ruby.objects.basic import is_pointer
from rbsample.ruby.objects.values import Values

MAX_TEXT_BYTES = 1024


class Kind(IntEnum):
    SELF = 0
    LOCAL = 1
    KEY = 2
    VARIABLE = 3
    CLASS = 4
    # Each of the next six ends a path.
    ADDRESS = 5
    TEXT = 6
    PAIRS = 7
    NAME = 8
    IS_SET = 9
    RAW_TEXT = 10
    # The core takes these for a kind of LOCAL, of KEY and of VARIABLE.
    ARGUMENT = 11
    ITEM = 12
    WRAPPED = 13


class Step(NamedTuple):
    kind: Kind
    name: str = ""
    limit: int = 0  # in bytes
    position: int = 0  # of an argument or an item
    callers: int = 0  # how many frames further out an argument is


class RawText(NamedTuple):
    text: str  # with any control characters
    is_cut: bool


class Path(NamedTuple):
    """One that meets a missing key, or an object of another kind, leads to None."""

    steps: tuple[Step, ...]

    def key(self, name: str) -> "Path":
        """Of a Hash, as a String or as a Symbol."""
        return self._then(Kind.KEY, name)

    def item(self, position: int) -> "Path":
        """Of an Array."""
        return Path((*self.steps, Step(Kind.ITEM, position=position)))

    def variable(self, name: str) -> "Path":
        return self._then(Kind.VARIABLE, name)

    def wrapped(self) -> "Path":
        """The C struct of an object that is known to have one, such as a Thread."""
        return self._then(Kind.WRAPPED)

    def its_class(self) -> "Path":
        return self._then(Kind.CLASS)

    def address(self) -> "Path":
        """Ends in a number that tells the object from others."""
        return self._then(Kind.ADDRESS)

    def is_set(self) -> "Path":
        """Ends in True."""
        return self._then(Kind.IS_SET)

    def text(self) -> "Path":
        """Ends in the text of a String, a Symbol or a small Integer, safe to show."""
        return self._then(Kind.TEXT, limit=MAX_TEXT_BYTES)

    def raw_text(self, limit: int) -> "Path":
        """Ends in the RawText of a String."""
        return self._then(Kind.RAW_TEXT, limit=limit)

    def pairs(self) -> "Path":
        """Ends in a dict of a Hash's first pairs as texts, which are empty for other values."""
        return self._then(Kind.PAIRS, limit=MAX_TEXT_BYTES)

    def name(self) -> "Path":
        """Ends in the name of a class or a module."""
        return self._then(Kind.NAME)

    def _then(self, kind: Kind, name: str = "", limit: int = 0) -> "Path":
        return Path((*self.steps, Step(kind, name, limit)))


def local(name: str) -> Path:
    return Path((Step(Kind.LOCAL, name),))


def argument(position: int, callers: int = 0) -> Path:
    """Of a C method, which has no locals. One that was called from C has none, but its caller may."""
    return Path((Step(Kind.ARGUMENT, position=position, callers=callers),))


SELF = Path((Step(Kind.SELF),))
FIRST_ARGUMENT = local("")


def take_step(values: Values, step: Step, value: int) -> Any:
    """Raises BadMemory."""
    match step.kind:
        case Kind.KEY:
            return values.fetch(value, (step.name,)).get(step.name, 0)
        case Kind.ITEM:
            is_array = values.objects.is_a(value, "RUBY_T_ARRAY")
            items = values.objects.array_items(value, step.position + 1) if is_array else ()
            return items[step.position] if step.position < len(items) else 0
        case Kind.VARIABLE:
            return values.variable(value, step.name)
        case Kind.WRAPPED:
            return values.objects.wrapped(value)
        case Kind.CLASS:
            return values.variables.class_of(value) if is_pointer(value) else 0
        case Kind.TEXT:
            return values.text(value)
        case Kind.RAW_TEXT if values.objects.is_a(value, "RUBY_T_STRING"):
            text, size = values.objects.raw_string(value, step.limit)
            return RawText(text, size > step.limit)
        case Kind.PAIRS:
            return values.text_pairs(value) or None
        case Kind.IS_SET:
            return True
        case Kind.NAME:
            return values.module_name(value) or None
    return value if step.kind is Kind.ADDRESS else None


def follow(values: Values, path: Path, receiver: int, read_local: Callable[[Step], int]) -> Any:
    first, *others = path.steps
    value = receiver if first.kind is Kind.SELF else read_local(first)
    for step in others:
        if not value:
            return None
        value = take_step(values, step, value)
    return value
