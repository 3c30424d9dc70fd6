"""What the core asks Python about a process: the few things that it can't copy. Never within a hold."""

import struct
from array import array
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from rbsample.operations.fiber_waits import FiberWaits
from rbsample.operations.finder import Finder
from rbsample.profile.operations import OWN_FIBERS
from rbsample.ruby.gc import STATE_SIZE
from rbsample.ruby.objects.variables import ABSENT
from rbsample.ruby.paths import Kind, Step, take_step
from rbsample.ruby.stack.call_sites import call_kind
from rbsample.ruby.stack.names import HANDLER, RawFrame
from rbsample.ruby.vm import Vm
from rbsample.target.fingerprint import Fingerprint
from rbsample.target.memory import SPAN, BadMemory, TargetGone
from rbsample.target.process import LiveProcess

if TYPE_CHECKING:
    from rbsample.sampling.compiled.source import CompiledSource

Answer = int | tuple[int, bytes]

_RAW_FRAME = struct.Struct("<qq6Q")  # a RawFrame, with a number for its code
_YOUNG, _OLD, _FOREVER = range(3)  # for how long an answer holds


class Delegate:
    def __init__(self, source: "CompiledSource", key: int, vm: Vm) -> None:
        self.vm = vm
        recognisers = source.settings.recognisers
        self.finder = Finder(vm, recognisers, is_sampling=True) if recognisers else None
        self.main_thread = 0
        with suppress(BadMemory, TargetGone):
            self.main_thread = vm.word("vm.main_thread")
        self._source = source
        self._key = key

    def read(self, spans: bytes) -> bytes | None:
        """For memory that the core can't read: up to the first span that fails. None if it has gone."""
        pieces = []
        try:
            with suppress(BadMemory):
                for address, size in SPAN.iter_unpack(spans):
                    pieces.append(self.vm.memory.read(address, size) if size else b"")
        except TargetGone:
            return None
        return b"".join(pieces)

    def is_alive(self) -> bool:
        """Asked only when there has been time for another process to get its pid."""
        return not isinstance(self.vm.target, LiveProcess) or self.vm.target.is_alive()

    def host_tid(self, tid: int) -> int:
        return self.vm.os_threads.host_id(tid)

    def fiber_offsets(self, fiber: int, context: int) -> int:
        """That of a fiber's context, shifted by 32 bits, and that of its resumer. 0 if they are not known."""
        with suppress(BadMemory, TargetGone):
            context_offset, resumer_offset = self.vm.fibers.offsets(fiber, context)
            if 0 <= context_offset < resumer_offset < 1 << 16:
                return context_offset << 32 | resumer_offset
        return 0

    def call_kind(self, identifier: int) -> int:
        with suppress(TargetGone):
            return call_kind(self.vm.ids.name_if_any(identifier))
        return 0

    def watch(self, iseq: int) -> Answer:
        """Of the newest code, whose label or path is a clue."""
        code = self._source.name_code()
        with suppress(TargetGone):
            if (
                self.finder
                and code.first
                and code.role != HANDLER
                and (watched := self.finder.watched(code.first, iseq))
            ):
                return self._source.watches.add(self.vm, watched)
        return 0

    def step(self, kind: int, value: int, name: bytes) -> Answer:
        """Where it leads; and for a variable, where all objects of that shape keep it."""
        values, step = self.vm.values, Step(Kind(kind), name.decode())
        with suppress(BadMemory, TargetGone):
            found: int = take_step(values, step, value)
            place = values.variables.place_of(value, step.name) if step.kind is Kind.VARIABLE else None
            return (found, struct.pack("<3Q", *place, self._shape_lifetime(value))) if place else found
        return ABSENT

    def pairs(self, mapping: int) -> Answer:
        with suppress(BadMemory, TargetGone):
            return 0, array("Q", chain.from_iterable(self.vm.values.tables.hash_pairs(mapping))).tobytes()
        return 0

    def tags(self, fibers: int, spans: int, data: bytes) -> Answer:
        """`data` has each fiber's two stores, the GC's state, and the last answer's spans and bytes.

        The reply has the spans that were read this time, with theirs. If it is empty, the core asks again.
        """
        stores_end = fibers * SPAN.size
        spans_at = stores_end + STATE_SIZE
        bytes_at = spans_at + spans * SPAN.size
        copied = Fingerprint(data[spans_at:bytes_at], data[bytes_at:])
        with suppress(TargetGone):
            stores = list(SPAN.iter_unpack(data[:stores_end]))
            labels, read = self.vm.read_tags(
                self._source.settings.tags, stores, data[stores_end:spans_at], copied
            )
            reply = struct.pack("<Q", len(read.spans) // SPAN.size) + read.spans + read.data if read else b""
            return self._source.keep(labels), reply
        return 0

    def wait(self, thread: int, tid: int, node: int) -> Answer:
        """Of a thread that has blocked outside Ruby. With a reply, the core asks again at the next tick."""
        self._source.name_code()
        with suppress(BadMemory, TargetGone):
            if (
                self.finder
                and not self._source.wait_at(node)
                and (what := self.finder.waiting.outside_ruby(thread, tid))
            ):
                return self._source.keep(what), b"?" * bool(self.finder.waits and self.finder.waits.was_vague)
        return 0

    @cached_property
    def _fibers(self) -> FiberWaits:
        return FiberWaits(self.vm, self.finder.waits if self.finder else None)

    def fiber_stacks(self, thread: int) -> Answer:
        """Of a thread with a scheduler: where the pool of fibers is, or ABSENT if they can't be followed."""
        pool = self._fibers.pool
        with suppress(BadMemory, TargetGone):
            newest = pool.address and self.vm.memory.word(pool.address)
            stacks = pool.stacks()
            if caveat := self._fibers.caveat(thread):
                self._source.notes[caveat] = None
            if pool.geometry:
                return pool.address, array("Q", (newest, *pool.geometry, *stacks)).tobytes()
        return ABSENT if pool.is_lost else 0

    def ready_fibers(self, _: int, __: int, busy_threads: bytes) -> Answer:
        with suppress(TargetGone):
            return 0, array("Q", self._fibers.changed(array("Q", busy_threads))).tobytes()
        return 0

    def fiber_wait(self, stack: int, node: int, inner_frames: bytes) -> Answer:
        """Of a parked fiber. The reply says whether it is ready, and whether to ask at the next tick."""
        source = self._source
        if not stack:
            return source.keep(OWN_FIBERS if self.finder else "")
        source.name_code()
        raw = (
            RawFrame(source.codes.codes[code], *rest) for code, *rest in _RAW_FRAME.iter_unpack(inner_frames)
        )
        frames = [it.named(it.code.first) for it in raw if it.code.first]
        with suppress(TargetGone):
            wait = self._fibers.wait_of(stack, source.parking_at(node), frames)
            return source.keep(wait.what if self.finder else ""), struct.pack(
                "<QQ", wait.is_ready, wait.is_vague
            )
        return 0

    def capture(self, vm_stack: int, tid: int, cpu: int) -> int:
        """The capture hook, for a thread that has just been copied. Its CPU comes as one more than it is."""
        native, core = self._source.settings.native, self._source.core
        return native.capture(core, self._key, vm_stack, tid, cpu - 1) if native else 0

    def _shape_lifetime(self, value: int) -> int:
        """A shape is never freed. Before 3.2 its class stands for it."""
        vm, old = self.vm, self.vm.layout.constants["FL_PROMOTED"]
        if vm.layout.has("shape.name"):
            return _FOREVER
        return _OLD if vm.memory.word(vm.word("object.class", value)) & old == old else _YOUNG
