"""Ruby's Marshal format 4.8, as doc/marshal.rdoc describes it, read as data only.

Numbers, strings, symbols, arrays and hashes become Python's. An object of any other class is skipped and
reads as None, so no name in a file can make anything run.
"""

from collections.abc import Callable
from typing import Any

MAGIC = b"\x04\x08"


def unmarshal(data: bytes) -> Any:
    try:
        return _Reader(data).value()
    except IndexError:
        raise ValueError("it ends too soon, or refers to what it does not hold") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, len(MAGIC)
        self._symbols: list[str] = []
        self._objects: list[Any] = []  # what a link may refer to
        self._numbered: dict[str, Callable[[], Any]] = {
            '"': self._text,
            "[": lambda: [self.value() for _ in range(self._length())],
            "{": self._hash,
            "}": lambda: (self._hash(), self.value())[0],  # with a default
            "f": lambda: float(self._text().partition("\0")[0]),
            "l": self._bignum,
            "c": self._text,  # a class or a module, by its name
            "m": self._text,
            "o": lambda: self._skip(self.value, self._hash),  # a class's name, then the object's parts
            "S": lambda: self._skip(self.value, self._hash),
            "u": lambda: self._skip(self.value, self._text),
            "U": lambda: self._skip(self.value, self.value),
            "/": lambda: self._skip(self._text, self._byte),
        }

    def value(self) -> Any:
        kind = chr(self._byte())
        if kind == "i":
            return self._number()
        if read := self._numbered.get(kind):
            index = len(self._objects)
            self._objects.append(None)  # so a cycle reads as None
            self._objects[index] = found = read()
            return found
        if kind in "0TF":
            return {"0": None, "T": True, "F": False}[kind]
        if kind == ":":
            self._symbols.append(self._text())
            return self._symbols[-1]
        if kind in ";@":
            return (self._symbols if kind == ";" else self._objects)[self._number()]
        if kind == "I":  # a value, then its instance variables, such as its encoding
            return (self.value(), self._hash())[0]
        if kind in "Ce":  # the name of a subclass or a module, then the value
            return (self.value(), self.value())[1]
        raise ValueError("it holds a value of an unknown type")

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _take(self, size: int) -> bytes:
        if self._at + size > len(self._data):
            raise IndexError
        self._at += size
        return self._data[self._at - size : self._at]

    def _number(self) -> int:
        first = (self._byte() ^ 0x80) - 0x80
        if abs(first) > 4:
            return first - 5 if first > 0 else first + 5
        number = int.from_bytes(self._take(abs(first)), "little")
        return number if first >= 0 else number - (1 << -8 * first)

    def _length(self) -> int:
        if not 0 <= (length := self._number()) <= len(self._data) - self._at:
            raise IndexError
        return length

    def _text(self) -> str:
        return self._take(self._length()).decode("utf-8", "surrogateescape")

    def _bignum(self) -> int:
        sign = -1 if self._byte() == ord("-") else 1
        if (words := self._length()) > 8:
            raise ValueError("a number is out of range")
        return sign * int.from_bytes(self._take(2 * words), "little")

    def _hash(self) -> dict[Any, Any]:
        pairs = [(self.value(), self.value()) for _ in range(self._length())]
        return {key: value for key, value in pairs if isinstance(key, int | str)}

    def _skip(self, *parts: Callable[[], object]) -> None:
        for part in parts:
            part()
