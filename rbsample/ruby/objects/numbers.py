"""Floats and Times."""

import struct
from collections.abc import Iterable

from rbsample.ruby.objects.basic import Objects, read_fields

_FLONUM_ZERO = 0x8000000000000002
_MAX_INTEGER_BYTES = 64


def float_if_any(objects: Objects, value: int) -> float | None:
    """One that is no object is decoded as rb_float_flonum_value does, in internal/numeric.h."""
    if value == _FLONUM_ZERO:
        return 0.0
    if value & 3 == 2:
        bits = (2 - (value >> 63)) | (value & ~3)
        data = ((bits >> 3 | bits << 61) & (1 << 64) - 1).to_bytes(8, "little")
    elif objects.is_a(value, "RUBY_T_FLOAT"):
        data = objects.memory.read(value + objects.layout.offset("float.value"), 8)
    else:
        return None
    return float(struct.unpack("<d", data)[0])


def unix_ns_of(objects: Objects, time: int) -> int:
    """A Time's struct begins with this, as an Integer or a Rational. Raises ArithmeticError if damaged."""
    scaled = objects.memory.word(objects.typed_data(time)[1])
    parts: Iterable[int] = (scaled, 3)  # the VALUE of 1
    if objects.is_a(scaled, "RUBY_T_RATIONAL"):
        parts = read_fields(
            objects.memory, objects.layout.unpacker("rational", "numerator denominator"), scaled
        )
    numerator, denominator = (objects.integer(part, _MAX_INTEGER_BYTES) for part in parts)
    return numerator // denominator
