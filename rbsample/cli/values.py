"""Types for argparse, which say what is wrong with a value."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable

_MAX_PID = 1 << 22
_MAX_SECONDS = 1e9


def number(what: str, least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            limits = f"of at least {least:g}" if most >= _MAX_SECONDS else f"from {least:g} to {most:g}"
            raise ArgumentTypeError(f"{text!r} is not {what} {limits}")
        return value

    return parse


def seconds(least: float) -> Callable[[str], float]:
    return number("a number of seconds", least, _MAX_SECONDS)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def pid(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= _MAX_PID:
        raise ArgumentTypeError(f"{text!r} is not a process id")
    return int(text)


def ruby_version(text: str) -> str:
    if not re.fullmatch(r"\d{1,3}\.\d{1,3}(\.\d{1,3}([-.]\w+)*)?", text):
        raise ArgumentTypeError(f"{text!r} is not a Ruby version, such as 3.4.1")
    return text
