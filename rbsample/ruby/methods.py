"""Method entries: whose method a frame is running."""

from typing import NamedTuple

from rbsample.ruby.classes import Classes
from rbsample.ruby.facts import Facts
from rbsample.ruby.ids import Ids
from rbsample.ruby.objects import Objects, read_fields
from rbsample.target.memory import BadMemory


class Method(NamedTuple):
    prefix: str
    called_id: int
    c_name: str = ""
    function: int = 0  # of a C method
    iseq: int = 0  # of a method that was defined with def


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
        if not self._facts.knows("method", word):
            # A frame that has set $~ or $_ keeps its method in a fresh object, which is not worth caching.
            constants = self._objects.constants
            flags, inner = read_fields(self._facts.memory, self._variables, word)
            if self._objects.memo_type(flags) == constants["imemo_svar"]:
                word = inner
                flags = self._facts.memory.word(word) if word else 0
            if not word or self._objects.memo_type(flags) == constants["imemo_cref"]:
                return None
        return self._facts.get("method", word, self._decode)

    def _decode(self, address: int) -> Method:
        constants = self._objects.constants
        flags, definition, called_id, owner = read_fields(self._objects.memory, self._entry, address)
        if self._objects.memo_type(flags) != constants["imemo_ment"]:
            raise BadMemory(f"{address:#x} is not a method entry")
        kind, code, identifier = read_fields(self._objects.memory, self._definition, definition)
        kind = self._layout.fields["definition.type"].extract(kind)
        prefix = self._classes.prefix(owner)
        if kind == constants["VM_METHOD_TYPE_ISEQ"]:
            return Method(prefix, called_id, iseq=code)
        function = code if kind == constants["VM_METHOD_TYPE_CFUNC"] else 0
        return Method(prefix, called_id, self._ids.name_if_any(identifier), function)
