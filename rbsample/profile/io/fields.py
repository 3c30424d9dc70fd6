"""Values out of JSON that anyone may have written. One of the wrong kind raises ValueError."""

import json
from typing import Any, TypeVar

from rbsample.profile.text import escape_control_chars

_Value = TypeVar("_Value")

INT32 = range(-(1 << 31), 1 << 31)
NATURAL = range(1 << 63)


def parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError) as error:
        raise ValueError("it is not JSON") from error


def typed(value: object, kind: type[_Value], what: str) -> _Value:
    if type(value) is not kind:
        raise ValueError(f"{what} is missing or of the wrong type")
    return value


def text(value: object, what: str) -> str:
    return escape_control_chars(typed(value, str, what))


def integer(value: object, what: str, within: range = NATURAL) -> int:
    number = typed(value, int, what)
    if number not in within:
        raise ValueError(f"{what} is out of range")
    return number


def number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1 << 64:
        raise ValueError(f"{what} is missing or out of range")
    return value


def entry(table: list[_Value], index: object, what: str) -> _Value:
    return table[integer(index, what, range(len(table)))]


def items(value: object, what: str, length: int) -> list[Any]:
    found = typed(value, list, what)
    if len(found) != length:
        raise ValueError(f"{what} does not have {length} parts")
    return found


def row(value: object, what: str, length: int) -> list[Any]:
    """The first `length` items of a list that later releases may make longer."""
    return items(typed(value, list, what)[:length], what, length)
