"""Ruby's basic objects: integers, strings, arrays, structs and wrapped C data."""

from array import array
from collections.abc import Callable

from rbsample.profile.text import MAX_TEXT_LENGTH, escape_control_chars
from rbsample.target.coredump.memory import NotDumped
from rbsample.target.memory import WORD, BadMemory, Memory
from rubystructs.layout import Layout, Unpacker

SLOT_SIZE = 40  # the smallest object, but from 4.1 some have 32 bytes
NOT_AN_OBJECT = 0
MAX_STRING_BYTES = 4 * MAX_TEXT_LENGTH
ENCODING_MASK = 0x7F
NOT_IN_CORE = "(not in the core file)"

_PAGE_SIZE = 1 << 16  # of the heap, where there are such objects
_TYPED_FLAGS = 3
_MAX_TYPE_NAME = 32
# A Bignum's flags, in internal/bignum.h, above FL_USHIFT.
_BIGNUM_POSITIVE, _BIGNUM_EMBEDDED, _BIGNUM_LENGTH_SHIFT = 1 << 1, 1 << 2, 3
_BIGNUM_LENGTH_MASK = 0x1FF
_BIGNUM_DIGITS_OFFSET = 16
_DIGIT_SIZE = 4


def is_pointer(value: int) -> bool:
    """False for nil, true, false, small integers, floats and static symbols."""
    return value > 0xFFF and not value & 7


def signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >> (bits - 1) else value


def read_fields(memory: Memory, unpacker: Unpacker, address: int) -> tuple[int, ...]:
    return unpacker.unpack(memory.read(address + unpacker.start, unpacker.size))


def read_words(memory: Memory, address: int, count: int) -> "array[int]":
    return array("Q", memory.read(address, count * WORD) if count else b"")


def read_slot(memory: Memory, value: int) -> bytes:
    """No object reaches past its page, after which nothing need be mapped."""
    return memory.read(value, min(SLOT_SIZE, _PAGE_SIZE - value % _PAGE_SIZE)).ljust(SLOT_SIZE, b"\0")


class Objects:
    """Every method raises BadMemory when the value is not what it is taken for."""

    def __init__(self, memory: Memory, layout: Layout, codec_of: Callable[[int], str]) -> None:
        self.memory = memory
        self.layout = layout
        self.constants = layout.constants
        self._codec_of = codec_of
        self._string = layout.unpacker("string", "flags length pointer").unpack
        self._string_start = layout.offset("string.embedded")
        self._length_is_in_flags = not layout.has("string.embedded_length")
        self._array = layout.unpacker("array", "flags length pointer").unpack
        self._type_mask = self.constants["RUBY_T_MASK"]
        self._string_type = self.constants["RUBY_T_STRING"]
        self._string_is_apart = self.constants["RSTRING_NOEMBED"]

    def type_of(self, value: int) -> int:
        return self.memory.word(value) & self._type_mask if is_pointer(value) else NOT_AN_OBJECT

    def is_a(self, value: int, type_name: str) -> bool:
        return self.type_of(value) == self.constants[type_name]

    def memo_type(self, flags: int) -> int:
        """Which of the VM's internal objects has these flags."""
        constants = self.constants
        if flags & self._type_mask != constants["RUBY_T_IMEMO"]:
            raise BadMemory("not one of the VM's objects")
        return flags >> constants["FL_USHIFT"] & constants["IMEMO_MASK"]

    def string(self, value: int) -> str:
        text = self.string_if_any(value)
        if text is None:
            raise BadMemory(f"{value:#x} is not a T_STRING")
        return text

    def string_if_any(self, value: int) -> str | None:
        slot = read_slot(self.memory, value) if is_pointer(value) else b"\0"
        if slot[0] & self._type_mask != self._string_type:
            return None
        try:
            return escape_control_chars(self._decode(value, slot, MAX_STRING_BYTES)[0])
        except NotDumped:
            return NOT_IN_CORE

    def raw_string(self, value: int, max_bytes: int) -> tuple[str, int]:
        """The start of a String, with any control characters, and the size of the whole in bytes."""
        return self._decode(value, self._slot(value, "RUBY_T_STRING"), max_bytes)

    def _decode(self, value: int, slot: bytes, max_bytes: int) -> tuple[str, int]:
        constants = self.constants
        flags, length, pointer = self._string(slot)
        if not flags & self._string_is_apart:
            pointer = value + self._string_start
            if self._length_is_in_flags:
                length = (flags & constants["RSTRING_EMBED_LEN_MASK"]) >> constants["RSTRING_EMBED_LEN_SHIFT"]
        size, start = min(length, max_bytes), pointer - value
        if 0 <= start <= SLOT_SIZE - size:
            data = slot[start : start + size]
        else:
            data = self.memory.read(pointer, size) if size else b""
        return self.decode_text(data, flags), length

    def decode_text(self, data: bytes, flags: int) -> str:
        """The bytes of a String that has these flags."""
        if data.isascii() and 0 not in data:  # as UTF-16 is not
            return data.decode()
        encoding = flags >> self.constants["RUBY_ENCODING_SHIFT"] & ENCODING_MASK
        return data.decode(self._codec_of(encoding), "backslashreplace")

    def array_span(self, value: int) -> tuple[int, int]:
        """The address of an Array's first item, and its length."""
        constants = self.constants
        flags, length, pointer = self._array(self._slot(value, "RUBY_T_ARRAY"))
        if flags & constants["RARRAY_EMBED_FLAG"]:
            length = (flags & constants["RARRAY_EMBED_LEN_MASK"]) >> constants["RARRAY_EMBED_LEN_SHIFT"]
            pointer = value + self.layout.offset("array.embedded")
        return pointer, length

    def array_item(self, value: int, index: int) -> int:
        pointer, length = self.array_span(value)
        if index >= length:
            raise BadMemory("an index past the end of an array")
        return self.memory.word(pointer + index * WORD)

    def array_items(self, value: int, limit: int) -> "array[int]":
        pointer, length = self.array_span(value)
        return read_words(self.memory, pointer, min(length, limit))

    def struct_items(self, value: int, limit: int) -> "array[int]":
        """The members of a Struct, a Data or a Range."""
        constants = self.constants
        unpacker = self.layout.unpacker("struct", "flags length pointer")
        flags, length, pointer = unpacker.unpack(self._slot(value, "RUBY_T_STRUCT"))
        if embedded := (flags & constants["RSTRUCT_EMBED_LEN_MASK"]) >> constants["RSTRUCT_EMBED_LEN_SHIFT"]:
            length, pointer = embedded, value + self.layout.offset("struct.embedded")
        return read_words(self.memory, pointer, min(length, limit))

    def integer(self, value: int, max_bytes: int) -> int:
        if value & 1:
            return signed(value, 64) >> 1
        flags, _, count, digits, _ = array("Q", self._slot(value, "RUBY_T_BIGNUM"))
        flags >>= self.constants["FL_USHIFT"]
        if flags & _BIGNUM_EMBEDDED:
            count, digits = flags >> _BIGNUM_LENGTH_SHIFT & _BIGNUM_LENGTH_MASK, value + _BIGNUM_DIGITS_OFFSET
        if count * _DIGIT_SIZE > max_bytes:
            raise BadMemory("a number too long to show")
        number = int.from_bytes(self.memory.read(digits, count * _DIGIT_SIZE), "little")
        return number if flags & _BIGNUM_POSITIVE else -number

    def wrapped(self, value: int) -> int:
        """The address of the C struct that an object such as a Thread or a Mutex wraps."""
        slot = self._slot(value, "RUBY_T_DATA")
        at = self.layout.offset("data.pointer")
        return int.from_bytes(slot[at : at + WORD], "little")

    def typed_data(self, value: int) -> tuple[str, int]:
        """The name of a wrapped struct's rb_data_type_t, and where the struct is, be it within the object."""
        fields = self.layout.unpacker("data", "flags type typed_flag pointer")
        _, data_type, typed_flag, pointer = fields.unpack(self._slot(value, "RUBY_T_DATA"))
        has_flag = self.layout.has("data.typed_flag")
        if has_flag and not 0 < typed_flag <= _TYPED_FLAGS:
            return "", pointer
        if (typed_flag if has_flag else data_type) & self.constants["TYPED_DATA_EMBEDDED"]:
            pointer = value + self.layout.offset("data.pointer")
        try:
            name = self.memory.read(self.memory.word(data_type & ~_TYPED_FLAGS), _MAX_TYPE_NAME)
        except BadMemory:
            return "", pointer
        return name.partition(b"\0")[0].decode("ascii", "replace"), pointer

    def wraps(self, value: int, address: int) -> bool:
        try:
            return self.wrapped(value) == address
        except BadMemory:
            return False

    def _slot(self, value: int, type_name: str) -> bytes:
        if is_pointer(value):
            slot = read_slot(self.memory, value)
            if slot[0] & self._type_mask == self.constants[type_name]:
                return slot
        raise BadMemory(f"{value:#x} is not a {type_name.removeprefix('RUBY_')}")
