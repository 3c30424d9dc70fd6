"""Questions about a target's objects, in Ruby's terms: what class is this, what does this Hash hold."""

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
        self._keys_by_hash: dict[int, str | None] = {}

    def module_name(self, module: int) -> str:
        """Empty for an anonymous class, a singleton class, and anything that is no class or module."""
        prefix = self._classes.prefix(module) if is_pointer(module) else ""
        return prefix[:-1] if prefix.endswith("#") else ""

    def class_name(self, value: int) -> str:
        return self.module_name(self.variables.class_of(value)) if is_pointer(value) else ""

    def text(self, value: int) -> str | None:
        """A String, a Symbol or an Integer as text that is safe to show. None for any other value."""
        objects = self.objects
        kind = objects.type_of(value)
        if kind == objects.constants["RUBY_T_STRING"]:
            return objects.string(value)
        if value & 1 or kind == objects.constants["RUBY_T_BIGNUM"]:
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
            pairs = self._likely_pairs(table, keys)
        return {name: value for key, value in pairs if (name := self._key(key)) and name in keys}

    def fetch_text(self, mapping: int, keys: Collection[str]) -> dict[str, str]:
        found = self.fetch(mapping, keys)
        return {key: text for key, value in found.items() if (text := self.text(value)) is not None}

    def _likely_pairs(self, table: int, keys: Collection[str]) -> list[tuple[int, int]]:
        """Equal keys have equal hashes, so of the hundred keys of a Rack env only new ones need be read."""
        words, known = self.tables.st_entries(table), self._keys_by_hash
        if len(known) > _MAX_KNOWN_KEYS:
            known.clear()
        hashes = words[::3]
        for hashed in set(hashes).difference(known):
            known[hashed] = (
                None if hashed == _DELETED_HASH else self._key(words[3 * hashes.index(hashed) + 1])
            )
        return [(words[3 * at + 1], words[3 * at + 2]) for at, it in enumerate(hashes) if known[it] in keys]

    def _key(self, key: int) -> str | None:
        if self.objects.is_a(key, "RUBY_T_STRING"):
            return self.objects.raw_string(key, _MAX_KEY_BYTES)[0]
        return self.ids.symbol_name(key)
