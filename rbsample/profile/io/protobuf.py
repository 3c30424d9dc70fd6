"""The little of Protocol Buffers' encoding that pprof needs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@lru_cache(maxsize=1 << 12)
def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number(field: int, value: int) -> bytes:
    return varint(field << 3 | _VARINT) + varint(value) if value else b""


def numbers(*values: int) -> bytes:
    """A message whose fields are all numbers, and count from 1."""
    return b"".join(number(field, value) for field, value in enumerate(values, 1))


def sized(field: int, data: bytes) -> bytes:
    """A string, a message or packed numbers."""
    return varint(field << 3 | _SIZED) + varint(len(data)) + data


class Message:
    """The fields of an encoded message, by number. What is malformed raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self._fields: defaultdict[int, list[int | bytes]] = defaultdict(list)
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            value: int | bytes
            if tag & 7 == _VARINT:
                value, at = _read_varint(data, at)
            else:
                size, at = (
                    _read_varint(data, at) if tag & 7 == _SIZED else (_FIXED_SIZES.get(tag & 7, -1), at)
                )
                if not 0 <= size <= len(data) - at:
                    raise ValueError("a field is cut short")
                value, at = data[at : at + size], at + size
            self._fields[tag >> 3].append(value)

    def all(self, field: int) -> list[int | bytes]:
        return self._fields.get(field, [])

    def blobs(self, field: int) -> list[bytes]:
        return [value for value in self.all(field) if isinstance(value, bytes)]

    def messages(self, field: int) -> "Iterator[Message]":
        return map(Message, self.blobs(field))

    def number(self, field: int) -> int:
        return (self.numbers(field) or [0])[-1]

    def numbers(self, field: int) -> list[int]:
        """Packed or not."""
        found = []
        for value in self.all(field):
            if isinstance(value, int):
                found.append(value)
                continue
            at = 0
            while at < len(value):
                each, at = _read_varint(value, at)
                found.append(each)
        return found


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed 64-bit number, and where it ends."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (value + (1 << 63)) % (1 << 64) - (1 << 63), at + index + 1
    raise ValueError("a number is cut short")
