"""The little of Protocol Buffers' encoding that pprof needs."""

from functools import lru_cache

_VARINT, _SIZED = 0, 2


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
