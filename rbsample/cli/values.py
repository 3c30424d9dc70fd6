"""Types for argparse, which say what is wrong with a value."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable

_MAX_PID = 1 << 22
_MAX_SECONDS = 1e9
_LEAST_SIZE = 64 << 10
_LENGTH = (
    r"(\d{1,9}(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?) ?"
)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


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


def length_of(text: str) -> float | None:
    """The seconds in such as `90s`, `10 min` or `1h30m`."""
    if not re.fullmatch(f"(?:{_LENGTH})+", text):
        return None
    return sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in re.findall(_LENGTH, text))


def age(text: str) -> float:
    found = length_of(text.lower()) or length_of(f"{text}s")
    if not found or not 1 <= found <= _MAX_SECONDS:
        raise ArgumentTypeError(f"{text!r} is not a length of time of at least 1s, such as 90m, 24h or 7d")
    return found


def size(text: str) -> int:
    """As in --max-memory, a plain number counts megabytes."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([kmgt])i?b?)?", text.strip().lower())
    amount = round(float(found[1]) * 1024 ** " kmgt".index(found[2] or "m")) if found else 0
    if amount < _LEAST_SIZE:
        raise ArgumentTypeError(f"{text!r} is not a size of at least 64K, such as 500M or 2G")
    return amount


def cpu_percent(text: str) -> float:
    return number("a percentage of one core", 0.1, 100)(text.removesuffix("%"))


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
        raise ArgumentTypeError(f"{text!r} is not a port, nor an address and a port such as 0.0.0.0:9464")
    return (host.strip("[]") or "0.0.0.0") if colon else "127.0.0.1", int(port)


def folder(text: str) -> str:
    if not text:
        raise ArgumentTypeError("the folder's name is empty")
    return text
