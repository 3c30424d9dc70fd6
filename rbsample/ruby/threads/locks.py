"""Who holds the Mutex that a thread waits for, and which thread an object stands for."""

from collections.abc import Collection

from rbsample.ruby.objects.basic import is_pointer, read_words
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory

# The struct is private to thread_sync.c. It names its owner before anything else that could be taken for
# one: at once, after a serial number, or (in 2.3) after a pthread mutex and condition.
_MUTEX_WORDS = 14
_FIBER_WORDS = 40


def mutex_owner(vm: Vm, mutex: int, threads: Collection[int]) -> int | None:
    """The thread that holds it, or one of whose fibers does."""
    try:
        for word in _mutex_words(vm, mutex):
            if word in threads:
                return word
            if is_pointer(word) and (thread := _thread_of_fiber(vm, word)) in threads:
                return thread
    except BadMemory:
        pass
    return None


def thread_of(vm: Vm, value: int, threads: Collection[int]) -> int | None:
    """The thread that a Thread object is, or that a Fiber object belongs to."""
    if not vm.objects.is_a(value, "RUBY_T_DATA"):
        return None
    address = vm.objects.wrapped(value)
    thread = address if address in threads else _thread_of_fiber(vm, address)
    return thread if thread in threads else None


def _mutex_words(vm: Vm, mutex: int) -> list[int]:
    count = 2 if vm.layout.has("thread.context") else _MUTEX_WORDS
    return read_words(vm.memory, vm.objects.wrapped(mutex), count).tolist()


def _thread_of_fiber(vm: Vm, fiber: int) -> int:
    """A fiber holds a context, which points back to the fiber and then to the thread."""
    if not vm.layout.has("context.thread") or not vm.memory.try_read(fiber, _FIBER_WORDS * WORD):
        return 0
    words = read_words(vm.memory, fiber, _FIBER_WORDS)
    distance = (vm.layout.offset("context.thread") - vm.layout.offset("context.fiber")) // WORD
    return words[words.index(fiber) + distance] if fiber in words[:-distance] else 0
