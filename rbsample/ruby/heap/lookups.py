"""Single values that take the heap's offsets to read. Each raises HeapUnreadable where those are unknown."""

from rbsample.ruby.heap.objspace import heap_layout
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD


def constants_of(vm: Vm, module: int) -> dict[str, int]:
    """Its own, by name."""
    layout = heap_layout(vm)
    table = vm.memory.word(
        vm.values.variables.extension_of(module) + layout.offset("class_extension.constants")
    )
    offset = layout.offset("constant.value")
    entries = vm.values.tables.id_pairs(table)
    return {vm.ids.name_of_serial(key): vm.memory.word(entry + offset) for key, entry in entries}


class Queues:
    def __init__(self, vm: Vm) -> None:
        self._objects = vm.objects
        self._constants = heap_layout(vm).constants

    def length(self, queue: int) -> int:
        objects = self._objects
        items = objects.typed_data(queue)[1] + self._constants["QUEUE_ARRAY_OFFSET"]
        if self._constants["QUEUE_IS_A_RING"]:  # whose length follows its capacity
            return objects.memory.word(items + WORD)
        return objects.array_span(objects.memory.word(items))[1]
