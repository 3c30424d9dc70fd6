"""Gives each object of a batch the number of its class, as Object#class sees it."""

from contextlib import suppress

import numpy as np

from rbsample.arrays import Words
from rbsample.ruby.heap.pages import Batch, Slots
from rbsample.ruby.objects.values import Values
from rbsample.target.bulk import BulkReader
from rbsample.target.memory import WORD, BadMemory
from rubystructs.layout import Layout

UNKNOWN_CLASS = "(unreadable class)"

_CACHE_SIZE = 1 << 16
_MAX_ANCESTORS = 1000
_HIDDEN_TYPES = ("Array", "Hash", "String", "Data", "Object", "Class")


class ClassTable:
    """Numbers the classes that it meets. The VM's own objects get numbers too, by their kind."""

    def __init__(self, layout: Layout, reader: BulkReader, values: Values) -> None:
        self.names: list[str] = []  # two classes may have one name, as when code is reloaded
        self.addresses: list[int] = []  # 0 for a kind of internal object
        self._layout = layout
        self._constants = constants = layout.constants
        self._reader = reader
        self._values = values
        self._numbers: dict[int, int] = {}
        self._own_names: dict[int, str] = {}
        # A direct-mapped cache by the word in an object's header: sorting each batch would take far longer.
        self._cached_words = np.zeros(_CACHE_SIZE, np.int64)
        self._cached_numbers = np.zeros(_CACHE_SIZE, np.int64)

        self._unknown = self._add(UNKNOWN_CLASS)
        self._hidden = np.full(constants["RUBY_T_MASK"] + 1, self._add("(internal object)"))
        for name in _HIDDEN_TYPES:
            self._hidden[constants[f"RUBY_T_{name.upper()}"]] = self._add(f"(internal {name})")
        self._hidden[constants["RUBY_T_ICLASS"]] = self._add("(included module)")
        self._memos = np.full(constants["IMEMO_MASK"] + 1, self._hidden[0])
        for name, number in constants.items():
            if name.startswith("imemo_"):
                self._memos[number] = self._add(f"(internal {name.removeprefix('imemo_')})")

    def numbers(self, batch: Batch) -> Words:
        constants, slots, types = self._constants, batch.slots, batch.types
        words = slots.word(WORD)
        for kind in batch.present & {constants["RUBY_T_IMEMO"], constants["RUBY_T_ICLASS"]}:
            words[types == kind] = 0
        places = words >> 3 & _CACHE_SIZE - 1
        numbers = self._cached_numbers.take(places)
        missed = np.flatnonzero((self._cached_words.take(places) != words) & (words != 0))
        if len(missed):
            new, inverse = np.unique(words[missed], return_inverse=True)
            real, real_inverse = np.unique(self._real_classes(new), return_inverse=True)
            found = np.array([self._number(address) for address in real.tolist()])[real_inverse]
            numbers[missed] = found[inverse]
            self._cached_words[places[missed]], self._cached_numbers[places[missed]] = (
                words[missed],
                numbers[missed],
            )
        if len(hidden := np.flatnonzero(words == 0)):
            numbers[hidden] = self._hidden[types[hidden]]
            memos = hidden[types[hidden] == constants["RUBY_T_IMEMO"]]
            numbers[memos] = self._memos[
                slots.flags[memos] >> constants["FL_USHIFT"] & constants["IMEMO_MASK"]
            ]
        if constants["RUBY_T_CLASS"] in batch.present:
            classes = slots.where((types == constants["RUBY_T_CLASS"]) & (words != 0))
            for internal in (self._bare_metaclasses(classes), self._frozen_core(classes)):
                numbers[internal] = self._hidden[constants["RUBY_T_CLASS"]]
        return numbers

    def lineage(self, number: int) -> list[str]:
        """The names of a class and its superclasses."""
        names = []
        with suppress(BadMemory):
            for each in self._values.variables.lineage(self.addresses[number]):
                if each not in self._own_names:
                    self._own_names[each] = self._values.module_name(each)
                names.append(self._own_names[each])
        return names

    def field(self, modules: Words, name: str) -> Words:
        """A word of each class or module, be it in its slot or in its rb_classext_t."""
        layout = self._layout
        if layout.has(f"class.{name}"):
            return self._reader.word(modules + layout.offset(f"class.{name}"))
        if layout.has("class.extension"):
            extensions = self._reader.word(modules + layout.offset("class.extension"))
        else:
            extensions = modules + layout.sizes["class"]
        return self._reader.word(extensions + layout.offset(f"class_extension.{name}"))

    def _real_classes(self, classes: Words) -> Words:
        """Past singleton classes and included modules. 0 where that leads to no class."""
        constants = self._constants
        classes, due = classes.copy(), np.arange(len(classes))
        for _ in range(_MAX_ANCESTORS):
            flags = self._reader.word(classes[due])
            types = flags & constants["RUBY_T_MASK"]
            is_class, is_iclass = types == constants["RUBY_T_CLASS"], types == constants["RUBY_T_ICLASS"]
            classes[due[~is_class & ~is_iclass]] = 0
            due = due[is_iclass | is_class & (flags & constants["RUBY_FL_SINGLETON"] != 0)]
            if not len(due):
                break
            classes[due] = self.field(classes[due], "super")
        classes[due] = 0
        return classes

    def _frozen_core(self, classes: Slots) -> Words:
        """each_object hides this subclass of BasicObject, on which the VM's instructions call methods."""
        few = classes.where(self.field(self.field(classes.addresses, "super"), "super") == 0)
        is_core = [self._name(address) == "RubyVM::FrozenCore" for address in few.addresses.tolist()]
        return few.where(np.array(is_core, bool)).index

    def _bare_metaclasses(self, classes: Slots) -> Words:
        """each_object hides a class's singleton class until that has one of its own."""
        singletons = classes.where(classes.has(self._constants["RUBY_FL_SINGLETON"]))
        real, inverse = np.unique(self._real_classes(singletons.addresses), return_inverse=True)
        is_meta = np.array([self.names[self._number(each)] == "Class" for each in real.tolist()], bool)
        metaclasses = singletons.where(is_meta[inverse])
        theirs, inverse = np.unique(metaclasses.word(WORD), return_inverse=True)
        return metaclasses.where(self._attached(theirs)[inverse] != metaclasses.addresses).index

    def _attached(self, singletons: Words) -> Words:
        if self._layout.has("class_extension.attached"):
            return self.field(singletons, "attached")
        found = np.zeros(len(singletons), np.uint64)
        for index, singleton in enumerate(singletons.tolist()):
            with suppress(BadMemory):
                found[index] = self._values.variable(singleton, "__attached__")
        return found.view(np.int64)

    def _number(self, address: int) -> int:
        if address not in self._numbers:
            name = self._name(address)
            self._numbers[address] = self._add(name, address) if name else self._unknown
        return self._numbers[address]

    def _name(self, address: int) -> str:
        with suppress(BadMemory):
            for depth, each in enumerate(self._values.variables.lineage(address)):
                if name := self._values.module_name(each):
                    return f"(anonymous subclass of {name})" if depth else name
        return ""

    def _add(self, name: str, address: int = 0) -> int:
        self.names.append(name)
        self.addresses.append(address)
        return len(self.names) - 1
