"""Checks a layout against a VM, and corrects the offsets that differ between builds.

The VM, ractor and thread structs hold pthread types and fields under build flags, and gain fields in patch
releases. What lies deep in them is found by what must be true of it, nearest to the expected place first.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rbsample.ruby.objects.basic import Objects, is_pointer, read_words
from rbsample.ruby.threads.lists import list_nodes
from rbsample.target.memory import WORD, BadMemory
from rubystructs.features import LANDMARKS
from rubystructs.layout import Layout

_REACH = 512  # bytes to either side of the expected offset
_MAX_STACK_WORDS = 1 << 30


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str = ""


class CheckFailed(Exception):
    """The layout does not describe this VM, or the VM is not yet whole."""

    def __init__(self, checks: list[Check]) -> None:
        super().__init__(checks[-1].name)
        self.checks = checks


class Calibration:
    """`layout` ends up with corrected offsets, and without the optional fields that were not found."""

    def __init__(self, objects: Objects, vm: int, mutex_growth: int) -> None:
        """`mutex_growth`: how much larger a pthread mutex is in the target than where layouts are made."""
        self.layout: Layout = objects.layout
        self.checks: list[Check] = []
        self._objects = objects
        self._memory = objects.memory
        self.vm = vm
        self._mutex_growth = mutex_growth
        self.require("the VM's object wraps the VM", lambda: objects.wraps(self._word(vm, "vm.self"), vm))
        self._find(
            "vm.main_thread", "a thread of this VM", lambda at: self._is_thread(self._memory.word(at)), vm
        )
        self.main_thread = self._word(vm, "vm.main_thread")
        self.require("the main thread's context has a stack and points back", self._context_is_valid)
        if self.layout.has("vm.main_ractor"):
            self._find_ractor_fields(self._word(vm, "vm.main_ractor"))
        else:
            self._find_vm_fields()
        if "vm.shapes" in self.layout.fields:
            self._find("vm.shapes", "the root shape, twice", self._is_shape_list, vm)
        self._place_late_thread_fields()

    def require(self, name: str, test: Callable[[], object]) -> None:
        self.checks.append(Check(name, _passes(test)))
        if not self.checks[-1].passed:
            raise CheckFailed(self.checks)

    def require_all(self) -> None:
        """Also those whose failure would only have dropped a field."""
        for index, check in enumerate(self.checks):
            if not check.passed:
                raise CheckFailed([*self.checks[:index], check._replace(detail="")])

    def _find(self, field: str, what: str, test: Callable[[int], bool], struct: int) -> int:
        """Moves `field` to where `test` passes, and gives how far that was."""
        if field in LANDMARKS and not self.layout.has(field):
            return 0
        expected = self.layout.offset(field)
        for offset in _outward(expected):
            if _passes(test, struct + offset):
                moved = "" if offset == expected else f", not {expected}"
                self.checks.append(Check(f"{field} is {what}", True, f"at {offset}{moved}"))
                self.layout = self.layout.moved({field: offset})
                return offset - expected
        raise CheckFailed([*self.checks, Check(f"{field} is {what}", False)])

    def _shift(self, field: str, distance: int) -> None:
        if self.layout.has(field):
            self.layout = self.layout.moved({field: self.layout.offset(field) + distance})

    def _find_vm_fields(self) -> None:
        self._find("vm.threads", "a list with the main thread", self._is_thread_list, self.vm)
        last_ran = self.layout.offset("vm.main_thread") + WORD
        if self.layout.has("vm.last_ran"):
            self.layout = self.layout.moved({"vm.last_ran": last_ran})
        if self.layout.has("vm.gvl_queue"):
            self._find("vm.gvl_queue", "a list", self._is_list, self.vm)
        else:
            self.layout = self.layout.moved({"vm.gvl_owner": last_ran})
            self._shift("vm.gvl_waiting", self._mutex_growth)
        self._require_owner(self.vm, "vm")

    def _find_ractor_fields(self, ractor: int) -> None:
        ractors = self.vm + self.layout.offset("vm.ractors")
        distance = self._find(
            "ractor.link", "first in the VM's list", lambda at: self._memory.word(ractors) == at, ractor
        )
        self._shift("ractor.objspace", distance)
        distance = self._find("ractor.threads", "a list with the main thread", self._is_thread_list, ractor)
        self._shift("ractor.gvl_owner", distance + self._mutex_growth * self.layout.has("ractor.gvl_lock"))
        self._shift("ractor.gvl_queue", distance + self._mutex_growth)
        threads = ractor + self.layout.offset("ractor.threads")
        self._find("ractor.gvl_queue", "a list", lambda at: at > threads and self._is_list(at), ractor)
        self._find(
            "ractor.last_ran",
            "the word before the main thread",
            lambda at: (
                at > ractor + self.layout.offset("ractor.gvl_queue")
                and self._memory.word(at + WORD) == self.main_thread
            ),
            ractor,
        )
        self._require_owner(ractor, "ractor")

    def _require_owner(self, struct: int, name: str) -> None:
        def is_valid() -> bool:
            owner = self._word(struct, f"{name}.gvl_owner")
            return not owner or self._is_thread(owner)

        self.require("the GVL's owner is a thread, or none", is_valid)

    def _place_late_thread_fields(self) -> None:
        """Most can't be told by their values. They move with a neighbour that can, or are dropped."""
        distance = self._find(
            "thread.interrupts", "the first of two arrays", self._are_arrays, self.main_thread
        )
        self._shift("thread.blocking_region", distance)
        # A thread that holds its pthread_t has its status next to that, ahead of the condition variables
        # whose number depends on the libc.
        if not self.layout.has("thread.pthread"):
            for field in ("thread.wait_flags", "thread.wait_fd", "thread.serial", "thread.status"):
                self._shift(field, distance)
        distance += self._mutex_growth
        self._shift("thread.root_fiber", distance)
        nil = self._objects.constants["RUBY_Qnil"]
        for field, empty, kind in (("thread.awaited_mutex", 0, "DATA"), ("thread.name", nil, "STRING")):
            if not self.layout.has(field):
                continue
            self._shift(field, distance)
            value = self._word(self.main_thread, field)
            is_valid = value == empty or _passes(self._objects.is_a, value, f"RUBY_T_{kind}")
            self.checks.append(
                Check(f"{field} is empty or a T_{kind}", is_valid, "" if is_valid else "not used")
            )
            if not is_valid:
                self.layout = self.layout.moved({field: None})

    def _word(self, struct: int, field: str) -> int:
        return self._memory.word(struct + self.layout.offset(field))

    def _is_thread(self, address: int) -> bool:
        return (
            is_pointer(address)
            and self._word(address, "thread.vm") == self.vm
            and self._objects.wraps(self._word(address, "thread.self"), address)
        )

    def _context_is_valid(self) -> bool:
        thread = self.main_thread
        context = self._word(thread, "thread.context") if self.layout.has("thread.context") else thread
        stack, words, top = (
            self._word(context, f"context.{f}") for f in ("stack", "stack_words", "top_frame")
        )
        end = stack + words * WORD
        return (
            (not self.layout.has("context.thread") or self._word(context, "context.thread") == thread)
            and words < _MAX_STACK_WORDS
            and stack < top < end
            and (end - top) % self.layout.sizes["frame"] == 0
        )

    def _are_arrays(self, address: int) -> bool:
        return all(
            self._objects.is_a(value, "RUBY_T_ARRAY") for value in read_words(self._memory, address, 2)
        )

    def _is_list(self, head: int) -> bool:
        list_nodes(self._memory, head)
        return True

    def _is_thread_list(self, head: int) -> bool:
        return self.main_thread + self.layout.offset("thread.link") in list_nodes(self._memory, head)

    def _is_shape_list(self, address: int) -> bool:
        shapes, root = read_words(self._memory, address, 2)
        return is_pointer(shapes) and shapes == root and not _passes(self._is_list, address)


def _passes(test: Callable[..., object], *arguments: object) -> bool:
    try:
        return bool(test(*arguments))
    except BadMemory:
        return False


def _outward(offset: int) -> Iterator[int]:
    yield offset
    for distance in range(WORD, _REACH, WORD):
        yield offset + distance
        if distance <= offset:
            yield offset - distance
