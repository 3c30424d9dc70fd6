"""Method entries: whose method a frame is running."""

from typing import NamedTuple

from rbsample.ruby.facts import Facts
from rbsample.ruby.objects.basic import SLOT_SIZE, Objects, read_fields
from rbsample.ruby.objects.classes import Classes
from rbsample.ruby.objects.ids import Ids
from rbsample.target.memory import BadMemory


class Method(NamedTuple):
    prefix: str
    called_id: int
    c_name: str = ""
    function: int = 0  # of a C method
    iseq: int = 0  # of a method that was defined with def


class _NotAMethod(Exception):
    """A scope, or the holder of $~ and $_ with the word that it displaced. Neither is worth caching."""


class Methods:
    def __init__(self, objects: Objects, ids: Ids, classes: Classes, facts: Facts) -> None:
        self._objects = objects
        self._ids = ids
        self._classes = classes
        self._facts = facts
        layout = self._layout = objects.layout
        self._entry = layout.unpacker("method", "flags definition called_id owner")
        self._definition = layout.unpacker("definition", "type code id")
        self._variables = layout.unpacker("svar", "flags method")

    def behind(self, word: int) -> Method | None:
        """The method that an environment's word names, or None if it holds a lexical scope instead."""
        try:
            return self._facts.get("method", word, self._decode)
        except _NotAMethod as other:
            inner = other.args[0]
        try:
            return self._facts.get("method", inner, self._decode) if inner else None
        except _NotAMethod:
            return None

    def _decode(self, address: int) -> Method:
        constants = self._objects.constants
        slot = self._objects.memory.read(address, SLOT_SIZE)
        flags, definition, called_id, owner = self._entry.unpack(slot)
        memo_type = self._objects.memo_type(flags)
        if memo_type == constants["imemo_svar"]:
            raise _NotAMethod(self._variables.unpack(slot)[1])
        if memo_type == constants["imemo_cref"]:
            raise _NotAMethod(0)
        if memo_type != constants["imemo_ment"]:
            raise BadMemory(f"{address:#x} is not a method entry")
        kind, code, identifier = read_fields(self._objects.memory, self._definition, definition)
        kind = self._layout.fields["definition.type"].extract(kind)
        prefix = self._classes.prefix(owner)
        if kind == constants["VM_METHOD_TYPE_ISEQ"]:
            return Method(prefix, called_id, iseq=code)
        function = code if kind == constants["VM_METHOD_TYPE_CFUNC"] else 0
        return Method(prefix, called_id, self._ids.name_if_any(identifier), function)
