"""Ruby's basic objects: strings, arrays and wrapped C data."""

from array import array
from collections.abc import Callable, Sequence

from rbsample.profile.text import MAX_TEXT_LENGTH, escape_control_chars
from rbsample.target.coredump.memory import NotDumped
from rbsample.target.memory import WORD, BadMemory, Memory
from rubystructs.layout import Layout, Unpacker

SLOT_SIZE = 40  # the smallest object
NOT_AN_OBJECT = 0

_MAX_STRING_BYTES = 4 * MAX_TEXT_LENGTH
_ENCODING_MASK = 0x7F


def is_pointer(value: int) -> bool:
    """False for nil, true, false, small integers, floats and static symbols."""
    return value > 0xFFF and not value & 7


def signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >> (bits - 1) else value


def read_fields(memory: Memory, unpacker: Unpacker, address: int) -> tuple[int, ...]:
    return unpacker.unpack(memory.read(address + unpacker.start, unpacker.size))


def read_words(memory: Memory, address: int, count: int) -> "array[int]":
    return array("Q", memory.read(address, count * WORD))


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

    def string(self, value: int, literals: Sequence[str] = ()) -> str:
        """Ruby's own literals stay in its binary. In a core without it, `literals` are told by length."""
        constants = self.constants
        slot = self._slot(value, "RUBY_T_STRING")
        flags, length, pointer = self._string(slot)
        if not flags & constants["RSTRING_NOEMBED"]:
            pointer = value + self._string_start
            if self._length_is_in_flags:
                length = (flags & constants["RSTRING_EMBED_LEN_MASK"]) >> constants["RSTRING_EMBED_LEN_SHIFT"]
        if value <= pointer <= value + SLOT_SIZE - length:
            data = slot[pointer - value :][:length]
        else:
            try:
                data = self.memory.read(pointer, min(length, _MAX_STRING_BYTES))
            except NotDumped:
                return next((text for text in literals if len(text) == length), "(not in the core file)")
        encoding = flags >> constants["RUBY_ENCODING_SHIFT"] & _ENCODING_MASK
        is_ascii = data.isascii() and 0 not in data  # as UTF-16 is not
        return escape_control_chars(
            data.decode("ascii" if is_ascii else self._codec_of(encoding), "backslashreplace")
        )

    def array_item(self, value: int, index: int) -> int:
        constants = self.constants
        flags, length, pointer = self._array(self._slot(value, "RUBY_T_ARRAY"))
        if flags & constants["RARRAY_EMBED_FLAG"]:
            length = (flags & constants["RARRAY_EMBED_LEN_MASK"]) >> constants["RARRAY_EMBED_LEN_SHIFT"]
            pointer = value + self.layout.offset("array.embedded")
        if index >= length:
            raise BadMemory("an index past the end of an array")
        return self.memory.word(pointer + index * WORD)

    def wrapped(self, value: int) -> int:
        """The address of the C struct that an object such as a Thread or a Mutex wraps."""
        slot = self._slot(value, "RUBY_T_DATA")
        at = self.layout.offset("data.pointer")
        return int.from_bytes(slot[at : at + WORD], "little")

    def wraps(self, value: int, address: int) -> bool:
        try:
            return self.wrapped(value) == address
        except BadMemory:
            return False

    def _slot(self, value: int, type_name: str) -> bytes:
        if is_pointer(value):
            slot = self.memory.read(value, SLOT_SIZE)
            if slot[0] & self._type_mask == self.constants[type_name]:
                return slot
        raise BadMemory(f"{value:#x} is not a {type_name.removeprefix('RUBY_')}")
