"""Questions about a target's objects, in Ruby's terms: what class is this, what does this Hash hold."""

from array import array
from collections.abc import Collection
from typing import TYPE_CHECKING

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import Objects, is_pointer
from rbsample.ruby.objects.tables import Tables
from rbsample.ruby.objects.variables import Variables
from rbsample.target.memory import BadMemory

if TYPE_CHECKING:
    from rbsample.ruby.vm import Vm

_MAX_KEY_BYTES = 200
_MAX_KNOWN_KEYS = 4096
_MAX_INTEGER_BYTES = 85
_MAX_MEMBERS = 1000
_MAX_TEXT_PAIRS = 32
_DELETED_HASH = (1 << 64) - 1


class Values:
    """Each takes a VALUE. All raise BadMemory where the memory makes no sense; 0 stands for no value."""

    def __init__(self, vm: "Vm", objects: Objects | None = None) -> None:
        """`objects`: to read through something other than the VM's plain memory."""
        self.objects = objects or vm.objects
        self.ids = vm.ids
        self.tables = Tables(self.objects)
        self.variables = Variables(
            self.objects, vm.ids, vm.address, lambda: DataScan(vm.target, vm.findings.data_spans)
        )
        self._classes = vm.classes
        self._known_hashes = {_DELETED_HASH}
        self._hashes_by_key: dict[str, list[int]] = {}

    def module_name(self, module: int) -> str:
        """Empty for an anonymous class, a singleton class, and anything that is no class or module."""
        prefix = self._classes.prefix(module) if is_pointer(module) else ""
        return prefix[:-1] if prefix.endswith("#") else ""

    def class_name(self, value: int) -> str:
        return self.module_name(self.variables.class_of(value)) if is_pointer(value) else ""

    def text(self, value: int) -> str | None:
        """A String, a Symbol or an Integer as text that is safe to show. None for any other value."""
        objects = self.objects
        if (text := objects.string_if_any(value)) is not None:
            return text
        if value & 1 or objects.is_a(value, "RUBY_T_BIGNUM"):
            return str(objects.integer(value, _MAX_INTEGER_BYTES))
        return self.ids.symbol_name(value)

    def variable(self, value: int, *names: str) -> int:
        """An instance variable; with more names, a variable of that, and so on."""
        for name in names:
            value = self.variables.of(value).get(name, 0)
        return value

    def members(self, value: int) -> dict[str, int]:
        """Of a Struct, a Data or a Range."""
        items = self.objects.struct_items(value, _MAX_MEMBERS)
        for each in self.variables.lineage(self.variables.class_of(value)):
            if symbols := self.variable(each, "__members__"):
                names = map(self.ids.symbol_name, self.objects.array_items(symbols, _MAX_MEMBERS))
                return {name or "": item for name, item in zip(names, items, strict=False)}
        raise BadMemory("a struct whose class has no members")

    def fetch(self, mapping: int, keys: Collection[str]) -> dict[str, int]:
        """Those of `keys` that a Hash has, as Strings or as Symbols. Empty for anything but a Hash."""
        table, pairs = self.tables.hash_table(mapping)
        if table:
            words = self.tables.st_entries(table)
            pairs = [(words[at + 1], words[at + 2]) for _, at in self._places(words, keys)]
        return {name: value for key, value in pairs if (name := self._key(key)) and name in keys}

    def text_pairs(self, mapping: int) -> dict[str, str]:
        """The first pairs of a Hash. A value that is no text is empty."""
        pairs = self.tables.hash_pairs(mapping, _MAX_TEXT_PAIRS)
        return {self.text(key) or "": self.text(value) or "" for key, value in pairs}

    def _places(self, entries: "array[int]", keys: Collection[str]) -> list[tuple[str, int]]:
        """Equal keys have equal hashes, so of the hundred keys of a Rack env only new ones need be read."""
        places = dict(zip(entries[::3], range(0, len(entries), 3), strict=True))
        if not self._known_hashes.issuperset(places):
            if len(self._known_hashes) > _MAX_KNOWN_KEYS:
                self._known_hashes, self._hashes_by_key = {_DELETED_HASH}, {}
            for hashed in places.keys() - self._known_hashes:
                if name := self._key(entries[places[hashed] + 1]):
                    self._hashes_by_key.setdefault(name, []).append(hashed)
                self._known_hashes.add(hashed)
        known = self._hashes_by_key
        return [(key, places[hashed]) for key in keys for hashed in known.get(key, ()) if hashed in places]

    def _key(self, key: int) -> str | None:
        if self.objects.is_a(key, "RUBY_T_STRING"):
            return self.objects.raw_string(key, _MAX_KEY_BYTES)[0]
        return self.ids.symbol_name(key)
