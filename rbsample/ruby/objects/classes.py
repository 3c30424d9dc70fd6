"""The names of classes and modules."""

from rbsample.ruby.objects.basic import Objects, is_pointer, read_fields
from rbsample.ruby.objects.cache import NameCache
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.tables import Tables
from rbsample.target.memory import WORD, BadMemory
from rubystructs.features import CLASS_NAMES, TABLES, VARIABLES, feature_of

_MAX_VARIABLES = 4096


def prefix_of(name: str, is_singleton: bool) -> str:
    """Older Rubies give an anonymous class a name such as `#<Class:0x...>` once they are asked for it."""
    return "" if not name or name.startswith("#<") else name + ("." if is_singleton else "#")


class Classes:
    def __init__(self, objects: Objects, ids: Ids, names: NameCache, shapes: int) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._ids = ids
        self._names = names
        self._tables = Tables(objects)
        self._shapes = shapes
        self._has_name_fields = self._layout.has("class_extension.path")
        # Before 3.3 a class has its name among its variables.
        needs = (CLASS_NAMES,) if self._has_name_fields else (CLASS_NAMES, VARIABLES, TABLES)
        self.have_names = not any(feature_of(field) in needs for field in self._layout.lost)
        if shapes:
            self._shape = self._layout.unpacker("shape", "name count parent")

    def prefix(self, owner: int) -> str:
        """What stands before the name of one of its methods: "Foo#", "Foo.", or nothing if it has no name."""
        return self._names.get("class", owner, self._prefix)

    def _prefix(self, owner: int) -> str:
        if not self.have_names:
            return ""
        flags = self._module_flags(owner)
        if is_singleton := bool(flags & self._objects.constants["RUBY_FL_SINGLETON"]):
            flags = self._module_flags(owner := self._attached(owner))
        return prefix_of(self._name(owner) if flags else "", is_singleton)

    def _module_flags(self, value: int) -> int:
        """0 for anything but a class or a module."""
        constants = self._objects.constants
        flags = self._memory.word(value) if is_pointer(value) else 0
        is_module = flags & constants["RUBY_T_MASK"] in (
            constants["RUBY_T_CLASS"],
            constants["RUBY_T_MODULE"],
        )
        return flags if is_module else 0

    def _attached(self, singleton: int) -> int:
        if self._has_name_fields:
            return self._extension_word(singleton, "attached")
        return self._variables(singleton).get("__attached__", 0)

    def _name(self, module: int) -> str:
        if self._has_name_fields:
            flag = self._layout.field("class_extension.permanent")
            is_permanent = flag.extract(self._memory.read(self._extension(module) + flag.offset, 1)[0])
            return self._objects.string(self._extension_word(module, "path")) if is_permanent else ""
        variables = self._variables(module)
        if (name := self._objects.string_if_any(variables.get("__classpath__", 0))) is not None:
            return name
        # Before 2.7 a class made in C has only this until Ruby is asked for its name.
        return self._ids.symbol_name(variables.get("__classid__", 0)) or ""

    def _extension(self, module: int) -> int:
        if self._layout.has("class.extension"):
            return self._memory.word(module + self._layout.offset("class.extension"))
        return module + self._layout.sizes["class"]

    def _extension_word(self, module: int, field: str) -> int:
        return self._memory.word(self._extension(module) + self._layout.offset(f"class_extension.{field}"))

    def _variables(self, module: int) -> dict[str, int]:
        """Its instance variables, among which older Rubies hide its name."""
        if self._layout.has("class_extension.variable_table"):
            pairs = self._tables.st_pairs(self._extension_word(module, "variable_table"))
            return {self._ids.name_if_any(key): value for key, value in pairs}
        values = self._extension_word(module, "variables")
        shape = self._memory.word(module) >> self._objects.constants["SHAPE_FLAG_SHIFT"]
        found: dict[str, int] = {}
        for _ in range(_MAX_VARIABLES):
            # A shape never changes, so these reads need be no part of the fingerprint.
            key, count, shape = read_fields(
                self._names.memory, self._shape, self._shapes + shape * self._layout.sizes["shape"]
            )
            if not count:
                return found
            if (name := self._ids.name_if_any(key)) in ("__classpath__", "__attached__"):
                found[name] = self._memory.word(values + (count - 1) * WORD)
        raise BadMemory("a shape with no root")
