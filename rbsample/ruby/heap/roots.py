"""Where paths begin: classes and modules, globals, threads, and the VM's own variables."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np

from rbsample.arrays import Words, index_in, joined
from rbsample.profile.analysis.heap.graph import GUESSED_PART, PART, Held, Labels, Objects, Root, Tier
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.tables import global_variables
from rbsample.ruby.locals import Locals
from rbsample.ruby.objects.basic import is_pointer, read_fields, read_words
from rbsample.ruby.stack.names import read_iseq
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.lists import list_nodes
from rbsample.ruby.vm import Vm
from rbsample.target.bulk import MAX_ADDRESS
from rbsample.target.elf.binary import Binary
from rbsample.target.memory import WORD, BadMemory
from rbsample.target.spans import SpanSet

_LISTINGS = 20  # the list of threads may be caught in mid-change
_MAX_STACK_WORDS = 1 << 22
_MAX_NESTING = 100
_ENV_DATA_WORDS = 2
_REGISTER_WORDS = 25
_PAGE = os.sysconf("SC_PAGESIZE")

THE_VM = "(the VM)"


def name_of_variables(binary: Binary) -> str:
    name = os.path.basename(binary.path)
    is_extension = name.endswith(".so") and not name.startswith("lib")
    return f"(a C variable of {escape_control_chars(name)})" if is_extension else THE_VM


def _list_ractors(vm: Vm) -> list[int]:
    if not vm.layout.has("vm.ractors"):
        return []
    links = list_nodes(vm.memory, vm.address + vm.layout.offset("vm.ractors"))
    return [link - vm.layout.offset("ractor.link") for link in links]


def list_threads(vm: Vm) -> list[int]:
    """Empty if they can't be listed."""
    layout = vm.layout
    for _ in range(_LISTINGS):
        with suppress(BadMemory):
            if layout.has("vm.ractors"):
                heads = [ractor + layout.offset("ractor.threads") for ractor in _list_ractors(vm)]
            else:
                heads = [vm.address + layout.offset("vm.threads")]
            link = layout.offset("thread.link")
            return [node - link for head in heads for node in list_nodes(vm.memory, head)]
    return []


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
        self._threads = dict.fromkeys(list_threads(vm))
        self._contexts = {context for thread in self._threads for context in self._contexts_of(thread)}
        if not self._threads:
            self.notes.append("The threads could not be listed, so no path begins at one.")

    def named(self) -> Iterator[Root]:
        """What the program itself has given a lasting name."""
        for module in self.modules.tolist():
            with suppress(BadMemory):
                yield Root(self._values.module_name(module), Tier.CERTAIN, [(PART, module)])
        yield from self.globals()

    def globals(self) -> Iterator[Root]:
        held = []
        for name, word in global_variables(self._contents.scan, self._values):
            pointee = self._memory.try_read(word, WORD) if is_pointer(word) else None
            label = self._labels.of(name)
            held += [(label, word), (label, int.from_bytes(pointee or b"", "little"))]
        if not held:
            self.notes.append("The table of global variables was not found, so no path begins at one.")
        yield Root("", Tier.CERTAIN, held)

    def threads(self) -> Iterator[Root]:
        vm = self._vm
        for thread in list_threads(vm):
            with suppress(BadMemory):
                name = self._values.text(vm.word("thread.name", thread))
                if name is None:
                    name = "main thread" if thread == vm.word("vm.main_thread") else "unnamed thread"
                else:
                    name = f'thread "{name}"'
                held = [(PART, vm.word("thread.self", thread))]
                for context in self._contexts_of(thread):
                    fiber = read_words(self._memory, context - self._context_offset, 3)  # has its object
                    held += [*self._held_by_context(context), *((GUESSED_PART, word) for word in fiber[1:])]
                yield Root(name, Tier.THREAD, held)

    def internal(self) -> Iterator[Root]:
        """Guesses: the words of the VM and of C variables, any of which may be stale."""
        label = self._labels.of("", Tier.INTERNAL)
        return (
            Root(name, Tier.INTERNAL, [(label, each) for each in words]) for name, words in self._guesses()
        )

    def _guesses(self) -> Iterator[tuple[str, list[int]]]:
        vm = self._vm
        with suppress(BadMemory):
            table = self._memory.word(self._contents.objspace + self._layout.offset("objspace.finalizers"))
            pairs = self._values.tables.st_pairs(table, _MAX_STACK_WORDS)
            yield "(finalizers)", [procs for _, procs in pairs]
        with suppress(BadMemory):
            yield "(symbols)", [self._memory.word(vm.findings.id_variable)]
        with suppress(BadMemory):
            yield THE_VM, read_words(self._memory, vm.address, vm.layout.sizes["vm"] // WORD).tolist()
        if "imemo_fields" in self._layout.constants and (shapes := self._values.variables.shapes):
            yield THE_VM, self._words_from(shapes)  # the tables of their children are objects
        with suppress(BadMemory):
            yield THE_VM, list(map(self._memory.word, _list_ractors(vm)))  # each begins with its object
        yield THE_VM, [pointer.value for pointer in self._contents.scan.pointers]
        for binary in vm.target.binaries():
            if (name := name_of_variables(binary)) != THE_VM:
                yield name, [each.value for each in DataScan(vm.target, binary.data_spans()).pointers]

    def _words_from(self, start: int) -> list[int]:
        """As far as the memory there has been written."""
        target, found = self._vm.target, []
        for mapping in target.mappings():
            if mapping.start <= start < mapping.end:
                end = min(mapping.end, start + _MAX_STACK_WORDS * WORD)
                spans = target.populated(mapping._replace(start=start & -_PAGE, end=end & -_PAGE))
                written = SpanSet.of((at, at + size) for at, size in islice(spans, 1))
                found = [words for _, words in self._contents.reader.scan(written, 1 << 32, MAX_ADDRESS)]
        return list(np.unique(joined(found)).tolist())

    def lasting(self, before: list[Root], objects: Objects) -> Iterator[Root]:
        """Of the roots of threads. The object of a local that came and went may be another's by now."""
        still_held = {(root.name, *each) for root in self.threads() for each in root.held}
        is_old = np.append(objects.is_old, False)
        for root in before:
            words = np.array([word for _, word in root.held], np.uint64).view(np.int64)
            pairs = zip(root.held, is_old[index_in(objects.addresses, words)], strict=True)
            yield root._replace(held=[each for each, old in pairs if old or (root.name, *each) in still_held])

    def stacks(self) -> Iterator[int]:
        """The VM's stacks. What is above their tops is stale."""
        for context in self._contexts:
            with suppress(BadMemory):
                yield self._vm.word("context.stack", context)

    def weak_tables(self) -> list[int]:
        """They have the addresses of objects that they don't keep alive."""
        return [self._contents.objspace, self._contents.generic_table_address]

    def held_by_thread(self, thread: int) -> list[Held]:
        """One that has finished keeps its locals. A live one is a root."""
        with suppress(BadMemory):
            if thread not in self._threads:
                return self._held_by_context(self._vm.word("thread.context", thread))
        return []

    def held_by_fiber(self, fiber: int) -> list[Held]:
        """Nothing for one that a thread is in, or began in, since that is a root."""
        context = fiber + self._context_offset
        return [] if context in self._contexts else self._held_by_context(context)

    def local_labels(self, iseq: int) -> list[str]:
        if iseq not in self._local_labels:
            code = read_iseq(self._vm, self._offsets, iseq)
            place = f"{code.name('')} ({os.path.basename(code.path)}:{max(code.first_line, 1)})"
            names = self._locals.scope(iseq).names
            self._local_labels[iseq] = [f" local {name or '(hidden)'} in {place}" for name in names]
        return self._local_labels[iseq]

    @cached_property
    def modules(self) -> Words:
        """Those that can be reached from Object through constants alone, and have a name."""
        contents, constants = self._contents, self._contents.constants
        thread = self._vm.word("thread.self", self._vm.word("vm.main_thread"))
        found = due = np.array(list(self._values.variables.lineage(self._memory.word(thread + WORD)))[-2:])
        for _ in range(_MAX_NESTING):
            entries = [
                values for _, _, values in contents.id_entries(contents.classes.field(due, "constants"))
            ]
            if not entries:
                break
            values = np.setdiff1d(contents.field_at(np.concatenate(entries), "constant.value"), found)
            types = contents.reader.word(values) & constants["RUBY_T_MASK"]
            due = values[(types == constants["RUBY_T_CLASS"]) | (types == constants["RUBY_T_MODULE"])]
            found = np.concatenate([found, due])
        return np.array([module for module in found.tolist() if self._is_named(module)], np.int64)

    def _contexts_of(self, thread: int) -> list[int]:
        """The one that it is in, and that of its first fiber."""
        with suppress(BadMemory):
            context, fiber = (
                self._vm.word("thread.context", thread),
                self._vm.word("thread.root_fiber", thread),
            )
            return list(dict.fromkeys([context, fiber + self._context_offset if fiber else context]))
        return []

    def _is_named(self, module: int) -> bool:
        try:
            return bool(self._values.module_name(module))
        except BadMemory:
            return False

    def _held_by_context(self, context: int) -> list[Held]:
        """Of a thread or a fiber: what Thread#[] and Fiber.[] give, and what is on its stack."""
        held: list[Held] = []
        for read in (self._fiber_locals, self._stack, self._c_stack):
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
        label = labels.of(" stack", Tier.GUESSED)
        yield from ((label, word) for word in {*stack, *(frame[2] for frame in frames)})

    def _c_stack(self, context: int) -> Iterator[Held]:
        """As far as it went when the thread last blocked. Such a method as `map` keeps its result there.

        A context ends with the stack's start, end and size, and a jump buffer of the platform's size.
        """
        words = read_words(self._memory, context, self._layout.sizes["context"] // WORD + _REGISTER_WORDS)
        for at in range(self._layout.offset("context.locals") // WORD, len(words) - _REGISTER_WORDS - 2):
            start, end, size = words[at : at + 3]
            if start and size and not end:  # before 3.4, a parked fiber has it just before its context
                end = self._memory.word(context - 3 * WORD)
            if is_pointer(start) and is_pointer(end) and 0 < start - end <= size < end:
                stack = read_words(self._memory, end, min((start - end) // WORD, _MAX_STACK_WORDS))
                label = self._labels.of(" C stack", Tier.REMOTE)
                yield from ((label, word) for word in {*stack, *words[at + 3 : at + 3 + _REGISTER_WORDS]})
                return
