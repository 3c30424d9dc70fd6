"""Values that an app has put in Thread.current[:key] or Fiber[:key]."""

from collections.abc import Sequence

from rbsample.profile.model import Labels
from rbsample.ruby.cache import NameCache
from rbsample.ruby.objects.basic import Objects, signed
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.tables import Tables
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.memory import WORD, BadMemory

UNREADABLE_VALUE = "(unreadable)"

_MAX_VALUE_LENGTH = 256
# A Bignum's flags, in internal/bignum.h, above FL_USHIFT.
_BIGNUM_POSITIVE, _BIGNUM_EMBEDDED, _BIGNUM_LENGTH_SHIFT = 1 << 1, 1 << 2, 3
_BIGNUM_LENGTH_MASK = 0x1FF
_BIGNUM_DIGITS_OFFSET = 16
_DIGIT_SIZE = 4


def fiber_locals(objects: Objects, ids: Ids, table: int) -> list[tuple[str | None, int]]:
    """What Thread#[] gives, from an execution context's local_storage."""
    if objects.constants["LOCALS_IN_ID_TABLE"]:
        return [(ids.name_of_serial(key), value) for key, value in Tables(objects).id_pairs(table)]
    return [(ids.name_if_any(key), value) for key, value in Tables(objects).st_pairs(table)]


class Tags:
    def __init__(self, objects: Objects, ids: Ids, names: NameCache, keys: Sequence[str]) -> None:
        self.keys = keys
        self._objects = objects
        self._ids = ids
        self._names = names
        self._tables = Tables(objects)

    def read(self, stores: Sequence[tuple[int, ...]]) -> tuple[Labels, Fingerprint]:
        """`stores`: of the running fiber, then of those that resumed it, whose tags it falls back on."""
        try:
            return self._names.fingerprinted(lambda: self._labels(stores))
        except BadMemory:
            return tuple((key, UNREADABLE_VALUE) for key in self.keys), NO_FINGERPRINT

    def _labels(self, stores: Sequence[tuple[int, ...]]) -> Labels:
        found: dict[str, str] = {}
        for table, storage in stores:
            self._collect(found, fiber_locals(self._objects, self._ids, table))
            if len(found) < len(self.keys):
                pairs = self._tables.hash_pairs(storage)
                self._collect(found, [(self._ids.symbol_name(key), value) for key, value in pairs])
        return tuple((key, found[key]) for key in self.keys if key in found)

    def _collect(self, found: dict[str, str], pairs: list[tuple[str | None, int]]) -> None:
        for key, value in pairs:
            if key and key in self.keys and key not in found and (text := self._text(value)) is not None:
                found[key] = text[:_MAX_VALUE_LENGTH]

    def _text(self, value: int) -> str | None:
        if value & 1:
            return str(signed(value, 64) >> 1)
        if self._objects.is_a(value, "RUBY_T_STRING"):
            return self._objects.string(value)
        if self._objects.is_a(value, "RUBY_T_BIGNUM"):
            return str(self._bignum(value))
        return self._ids.symbol_name(value)

    def _bignum(self, value: int) -> int:
        memory = self._objects.memory
        flags = memory.word(value) >> self._objects.constants["FL_USHIFT"]
        digits, count = value + _BIGNUM_DIGITS_OFFSET, flags >> _BIGNUM_LENGTH_SHIFT & _BIGNUM_LENGTH_MASK
        if not flags & _BIGNUM_EMBEDDED:
            count, digits = memory.word(digits), memory.word(digits + WORD)
        if count * _DIGIT_SIZE > _MAX_VALUE_LENGTH // 3:
            raise BadMemory("a number too long for a tag")
        number = int.from_bytes(memory.read(digits, count * _DIGIT_SIZE), "little")
        return number if flags & _BIGNUM_POSITIVE else -number
