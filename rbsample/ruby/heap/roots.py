"""Where paths begin: classes and modules, globals, threads, and the VM's own variables."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.heap.bulk import Words
from rbsample.ruby.heap.contents import ID_ITEM_WORDS, Contents
from rbsample.ruby.heap.tables import global_variables
from rbsample.ruby.locals import Locals
from rbsample.ruby.objects.basic import is_pointer, read_fields, read_words
from rbsample.ruby.stack.names import read_iseq
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.lists import list_nodes
from rbsample.target.memory import WORD, BadMemory

# The labels of references to what is only a part of its holder, such as the environment of a Proc.
PART, WEAK_PART = 0, 1
MAX_LABELS = 1 << 20

_LISTINGS = 20  # the list of threads may be caught in mid-change
_MAX_STACK_WORDS = 1 << 22
_MAX_NESTING = 100
_ENV_DATA_WORDS = 2

Held = tuple[int, int]  # a label and a word


class Labels:
    """The texts that follow a holder's name in a step, such as " @name" or "[]".

    A weak label is of a reference that was guessed at, or that says little. Those are followed last.
    """

    def __init__(self) -> None:
        self.texts = ["", ""]
        self.is_weak = [False, True]
        self._numbers: dict[tuple[str, bool], int] = {}

    def of(self, text: str, is_weak: bool = False) -> int:
        if (text, is_weak) not in self._numbers:
            if len(self.texts) >= MAX_LABELS - 2 and text != " ...":
                return self.of(" ...")
            self._numbers[text, is_weak] = len(self.texts)
            self.texts.append(text)
            self.is_weak.append(is_weak)
        return self._numbers[text, is_weak]


class Root(NamedTuple):
    name: str
    held: list[Held]


class Roots:
    def __init__(self, contents: Contents, labels: Labels) -> None:
        self._contents = contents
        self._labels = labels
        self._vm = vm = contents.vm
        self._memory = vm.memory
        self._layout = contents.layout
        self._offsets = offsets_of(vm)
        self._values = contents.values
        self._locals = Locals(vm.objects, vm.ids)
        self._local_labels: dict[int, list[str]] = {}
        self.notes: list[str] = []
        self._context_offset = 0  # within a fiber's struct, which is private to cont.c
        with suppress(BadMemory):
            context = vm.word("thread.context", vm.word("vm.main_thread"))
            self._context_offset = context - vm.word("context.fiber", context)
        self.modules = self._find_modules()

    def named(self) -> Iterator[Root]:
        """What the program itself has given a lasting name."""
        for module in self.modules.tolist():
            with suppress(BadMemory):
                yield Root(self._values.module_name(module), [(PART, module)])
        held = []
        for name, word in global_variables(self._contents.scan, self._values):
            pointee = self._memory.try_read(word, WORD) if is_pointer(word) else None
            label = self._labels.of(name)
            held += [(label, word), (label, int.from_bytes(pointee or b"", "little"))]
        if not held:
            self.notes.append("The table of global variables was not found, so no path begins at one.")
        yield Root("", held)

    def threads(self) -> Iterator[Root]:
        vm = self._vm
        for thread in self._list_threads():
            with suppress(BadMemory):
                name = self._values.text(vm.word("thread.name", thread))
                if name is None:
                    name = "main thread" if thread == vm.word("vm.main_thread") else "unnamed thread"
                else:
                    name = f'thread "{name}"'
                context, root_fiber = vm.word("thread.context", thread), vm.word("thread.root_fiber", thread)
                held = [(PART, vm.word("thread.self", thread)), *self._held_by_context(context)]
                if root_fiber and root_fiber + self._context_offset != context:
                    held += self.held_by_fiber(root_fiber)
                yield Root(name, held)

    def internal(self) -> Iterator[Root]:
        """Guesses: the words of the VM and of C variables, any of which may be stale."""
        vm, label = self._vm, self._labels.of("", is_weak=True)
        with suppress(BadMemory):
            table = self._memory.word(self._contents.objspace + self._layout.offset("objspace.finalizers"))
            pairs = self._values.tables.st_pairs(table, _MAX_STACK_WORDS)
            yield Root("(finalizers)", [(label, procs) for _, procs in pairs])
        with suppress(BadMemory):
            yield Root("(symbols)", [(label, self._memory.word(vm.findings.id_variable))])
        with suppress(BadMemory):
            words = read_words(self._memory, vm.address, vm.layout.sizes["vm"] // WORD).tolist()
            yield Root("(the VM)", [(label, word) for word in words])
        yield Root("(the VM)", [(label, pointer.value) for pointer in self._contents.scan.pointers])
        for binary in vm.target.binaries():
            if binary.path.endswith(".so") and not os.path.basename(binary.path).startswith("lib"):
                name = f"(a C variable of {escape_control_chars(os.path.basename(binary.path))})"
                yield Root(
                    name, [(label, each.value) for each in DataScan(vm.target, binary.data_spans()).pointers]
                )

    def held_by_fiber(self, fiber: int) -> list[Held]:
        return self._held_by_context(fiber + self._context_offset)

    def local_labels(self, iseq: int) -> list[str]:
        if iseq not in self._local_labels:
            code = read_iseq(self._vm, self._offsets, iseq)
            place = f"{code.name('')} ({os.path.basename(code.path)}:{max(code.first_line, 1)})"
            names = self._locals.scope(iseq).names
            self._local_labels[iseq] = [f" local {name or '(hidden)'} in {place}" for name in names]
        return self._local_labels[iseq]

    def _find_modules(self) -> Words:
        """Those that can be reached from Object through constants alone, and have a name."""
        contents, constants = self._contents, self._contents.constants
        thread = self._vm.word("thread.self", self._vm.word("vm.main_thread"))
        found = due = np.array(list(self._values.variables.lineage(self._memory.word(thread + WORD)))[-2:])
        for _ in range(_MAX_NESTING):
            spans = contents.id_items(contents.classes.field(due, "constants"))
            entries = [rows[rows[:, 0] << 32 != 0, 1] for _, _, rows in contents.items(spans, ID_ITEM_WORDS)]
            if not entries:
                break
            values = np.setdiff1d(contents.field_at(np.concatenate(entries), "constant.value"), found)
            types = contents.reader.word(values) & constants["RUBY_T_MASK"]
            due = values[(types == constants["RUBY_T_CLASS"]) | (types == constants["RUBY_T_MODULE"])]
            found = np.concatenate([found, due])
        return np.array([module for module in found.tolist() if self._is_named(module)], np.int64)

    def _is_named(self, module: int) -> bool:
        try:
            return bool(self._values.module_name(module))
        except BadMemory:
            return False

    def _list_threads(self) -> list[int]:
        layout, vm = self._layout, self._vm
        for _ in range(_LISTINGS):
            with suppress(BadMemory):
                if layout.has("vm.ractors"):
                    ractors = list_nodes(self._memory, vm.address + layout.offset("vm.ractors"))
                    distance = layout.offset("ractor.threads") - layout.offset("ractor.link")
                    heads = [link + distance for link in ractors]
                else:
                    heads = [vm.address + layout.offset("vm.threads")]
                link = layout.offset("thread.link")
                return [node - link for head in heads for node in list_nodes(self._memory, head)]
        self.notes.append("The threads could not be listed, so no path begins at one.")
        return []

    def _held_by_context(self, context: int) -> list[Held]:
        """Of a thread or a fiber: what Thread#[] and Fiber.[] give, and what is on its stack."""
        held: list[Held] = []
        for read in (self._fiber_locals, self._stack):
            with suppress(BadMemory):
                for each in read(context):
                    held.append(each)
        return [(label, word) for label, word in held if is_pointer(word) and word >> 63 == 0]

    def _fiber_locals(self, context: int) -> Iterator[Held]:
        tables, ids = self._values.tables, self._values.ids
        table, storage = read_fields(
            self._memory, self._layout.unpacker("context", "locals storage"), context
        )
        if self._layout.constants["LOCALS_IN_ID_TABLE"]:
            pairs = [(ids.name_of_serial(key), value) for key, value in tables.id_pairs(table)]
        else:
            pairs = [(ids.name_if_any(key), value) for key, value in tables.st_pairs(table)]
        for name, value in pairs:
            yield self._labels.of(f" Thread.current[:{name}]"), value
        for key, value in tables.hash_pairs(storage):
            yield self._labels.of(f" Fiber[:{ids.symbol_name(key)}]"), value

    def _stack(self, context: int) -> Iterator[Held]:
        layout, memory, labels = self._layout, self._memory, self._labels
        base, size, top = read_fields(
            memory, layout.unpacker("context", "stack stack_words top_frame"), context
        )
        end = base + size * WORD
        if not 0 < base < top < end or size > _MAX_STACK_WORDS:
            return
        data, fields = memory.read(top, end - top), layout.unpacker("frame", "sp iseq self ep")
        step = layout.sizes["frame"]
        frames = [
            fields.unpack(data[at + fields.start : at + step]) for at in range(0, len(data) - step + 1, step)
        ]
        used = max((sp for sp, *_ in frames if base < sp <= top), default=base)
        stack = read_words(memory, base, (used - base) // WORD)
        for _, iseq, receiver, ep in reversed(frames):  # outer frames last longer, so they come first
            with suppress(BadMemory):
                if not base <= ep < end:
                    yield PART, memory.word(ep + WORD)  # a closure has moved its locals to the heap
                elif iseq:
                    names = self.local_labels(iseq)
                    last = (ep - base) // WORD - _ENV_DATA_WORDS
                    yield from zip(
                        map(labels.of, names), stack[max(last - len(names), 0) : last], strict=False
                    )
                if iseq:
                    yield labels.of(f" self in {read_iseq(self._vm, self._offsets, iseq).name('')}"), receiver
        label = labels.of(" stack", is_weak=True)
        yield from ((label, word) for word in {*stack, *(frame[2] for frame in frames)})
