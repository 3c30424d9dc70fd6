"""One Ruby thread: copying it in an instant, and reading the copy afterwards."""

from typing import NamedTuple

from rbsample.profile.model import Labels
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.ruby.gc import may_have_reused
from rbsample.ruby.stack_copy import StackCopier, StackCopy
from rbsample.ruby.tags import Tags
from rbsample.ruby.vm import Vm
from rbsample.ruby.walker import Walker
from rbsample.target.evidence import NO_EVIDENCE, Evidence
from rbsample.target.memory import SPAN, WORD, BadMemory, pack_spans

GC_STATE_START = 2 * WORD  # in the extra bytes of a copy, after the words of the GVL

_MAX_RESUMERS = 256
_MAX_REMEMBERED_FIBERS = 64
_ATTEMPTS = 4
_CHAIN_ATTEMPTS = 8
_DOUBTS = 3  # copies that must find no resumer for a fiber that had one, before that is believed
_FIELDS = "self context serial pthread native status blocking_region awaited_mutex root_fiber name"


class Gvl(NamedTuple):
    """A lock that one thread at a time runs Ruby under: the VM's, or a ractor's."""

    ractor: int  # its number
    owner: int  # the address of the word that names the owner
    is_taken: int  # and of one that is 0 while the lock is free


class Fields(NamedTuple):
    object: int
    context: int
    serial: int
    pthread: int
    native: int
    status: int
    blocking_region: int
    awaited_mutex: int
    root_fiber: int
    name: int


class Fiber(NamedTuple):
    copier: StackCopier
    walker: Walker


class ThreadCopy(NamedTuple):
    fields: Fields
    holds_gvl: bool
    gc_state: bytes
    fibers: list[tuple[Fiber, StackCopy]]  # the running one, then those that resumed it
    labels: Labels


class RubyThread:
    def __init__(self, vm: Vm, address: int, gvl: Gvl, tags: Tags | None = None) -> None:
        self.address = address
        self.gvl = gvl
        self._vm = vm
        self._tags = tags
        layout = vm.layout
        self._fields = layout.unpacker("thread", _FIELDS)
        self._fiber_field = layout.offset("context.fiber")
        gc_spans = vm.findings.gc.spans if vm.findings.gc else []
        self._gc_spans = pack_spans(gc_spans)
        self._gc_end = GC_STATE_START + sum(size for _, size in gc_spans)
        fields_span = (address + self._fields.start, -(-self._fields.size // WORD) * WORD)
        self._extra = [(gvl.owner, WORD), (gvl.is_taken, WORD), *gc_spans, fields_span]
        identity = layout.offset("thread.context" if layout.has("thread.context") else "thread.self")
        self.context_index = (self._gc_end + identity - self._fields.start) // WORD  # in a copy's words
        running = self.context_index * WORD
        if not layout.has("thread.context"):  # the thread is the context, and names its fiber
            running = sum(size for _, size in self._extra)
            self._extra.append((address + self._fiber_field, WORD))
        self._running_word = slice(running, running + WORD)
        self._doubts: dict[int, int] = {}
        self._as_owner = address.to_bytes(WORD, "little")
        self._fibers: dict[int, Fiber] = {}
        self.running: Fiber | None = None
        self._field_bytes = b""
        self._field_values = Fields(*[0] * len(Fields._fields))
        self._labels: Labels = ()
        self.labels_evidence = NO_EVIDENCE
        self._stores: list[tuple[int, ...]] = []

    def copy(self) -> ThreadCopy:
        """Usually one system call. It decodes nothing that can wait."""
        for _ in range(_ATTEMPTS):
            fiber, self.running = self.running or self._fiber_at(self._current_context()), None
            try:
                copy = fiber.copier.copy()
            except BadMemory:
                continue
            extra = copy.extra
            if not extra.endswith(self._field_bytes) or not self._field_bytes:
                self._field_bytes = extra[self._gc_end :]
                self._field_values = Fields._make(self._fields.unpack(self._field_bytes))
            fields = self._field_values
            if fields.context in (0, fiber.copier.context):
                break
        else:
            raise BadMemory("a thread without a stack that holds still")
        self.running = fiber
        fibers = self._with_resumers(fiber, copy, fields.root_fiber) if fields.root_fiber else [(fiber, copy)]
        holds_gvl = extra.startswith(self._as_owner) and any(extra[WORD:GC_STATE_START])
        labels = self._read_labels(self._tags, fibers) if self._tags else ()
        return ThreadCopy(fields, holds_gvl, extra[GC_STATE_START : self._gc_end], fibers, labels)

    def walk(self, copy: ThreadCopy, is_exact: bool = True) -> int:
        """The copy's stack, interned. BadMemory if it makes no sense."""
        levels = self._vm.levels
        levels.note_gc(copy.gc_state)
        misses = levels.misses
        stack = EMPTY_STACK
        for fiber, stack_copy in reversed(copy.fibers):
            stack = fiber.walker.walk(stack_copy, stack, is_exact)
        if levels.misses != misses and copy.gc_state:  # on a busy machine, that may have been much later
            state = self._vm.memory.read_packed(self._gc_spans, len(copy.gc_state))
            if may_have_reused(copy.gc_state, state):
                levels.note_gc(state)
                raise BadMemory("code that may have been collected since it was on the stack")
        return stack

    def evidence(self, copy: ThreadCopy) -> Evidence:
        """While this holds, the thread is where it was."""
        spans, data = self.labels_evidence
        for fiber, stack in copy.fibers:
            spans += SPAN.pack(fiber.copier.context, len(stack.context))
            spans += SPAN.pack(stack.top, len(stack.frames))
            data += stack.context + stack.frames
        return Evidence(spans, data)

    def name(self, copy: ThreadCopy) -> str:
        objects = self._vm.objects
        if objects.is_a(copy.fields.name, "RUBY_T_STRING"):
            return objects.string(copy.fields.name)
        return "main" if self.address == self._vm.word("vm.main_thread") else ""

    def _current_context(self) -> int:
        has_contexts = self._vm.layout.has("thread.context")
        return self._vm.word("thread.context", self.address) if has_contexts else self.address

    def _fiber_at(self, context: int) -> Fiber:
        fiber = self._fibers.get(context)
        if fiber is None:
            if len(self._fibers) >= _MAX_REMEMBERED_FIBERS:
                self._fibers.clear()
            vm = self._vm
            copier = StackCopier(vm.memory, vm.layout, context, self._extra)
            fiber = self._fibers[context] = Fiber(copier, Walker(vm.memory, vm.layout, vm.levels))
        return fiber

    def _with_resumers(self, fiber: Fiber, copy: StackCopy, root: int) -> list[tuple[Fiber, StackCopy]]:
        """Each takes another read, which counts only if the same fiber is running at that instant too."""
        address = int.from_bytes(copy.context[self._fiber_field : self._fiber_field + WORD], "little")
        if address in (0, root):
            return [(fiber, copy)]
        if len(self._doubts) > _MAX_REMEMBERED_FIBERS:
            self._doubts.clear()
        running = copy.extra[self._running_word]
        for _ in range(_CHAIN_ATTEMPTS):
            resumers = self._copy_resumers(address, fiber.copier.context, root)
            if resumers and all(each.extra[self._running_word] == running for _, each in resumers):
                self._doubts[address] = _DOUBTS
                return [(fiber, copy), *resumers]
            if not (resumers or self._doubts.get(address)):
                return [(fiber, copy)]  # it was transferred to
        self._doubts[address] = _DOUBTS if resumers else self._doubts.get(address, 1) - 1
        raise BadMemory("fibers that switch faster than they are read")

    def _copy_resumers(self, address: int, context: int, root: int) -> list[tuple[Fiber, StackCopy]]:
        resumers: list[tuple[Fiber, StackCopy]] = []
        seen = {0, root}
        while address not in seen and len(resumers) < _MAX_RESUMERS:
            seen.add(address)
            address = self._vm.fibers.resumer(address, context)
            if address and (address == root or address not in seen):
                fiber = self._fiber_at(context := self._vm.fibers.context_of(address))
                resumers.append((fiber, fiber.copier.copy()))
        return resumers

    def _read_labels(self, tags: Tags, fibers: list[tuple[Fiber, StackCopy]]) -> Labels:
        stores = [tags.stores_in(copy.context) for _, copy in fibers]
        if (
            stores != self._stores
            or not self.labels_evidence.spans
            or not self.labels_evidence.holds(self._vm.memory)
        ):
            self._stores = stores
            self._labels, self.labels_evidence = tags.read(stores)
        return self._labels
