"""Runs the compiled core, and decodes its records into samples. All that it reads are the core's copies."""

import logging
import struct
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from rbsample.operations.fiber_waits import Wait, parking_of
from rbsample.operations.recogniser import Call
from rbsample.operations.waiting import wait_in_ruby
from rbsample.profile.frames import NO_FRAMES, UNREADABLE
from rbsample.profile.model import Thread
from rbsample.profile.samples import BLOCKED, CPU_WAIT
from rbsample.profile.stacks import Stacks
from rbsample.ruby.objects.iseqs import TEXT_HEADER
from rbsample.ruby.stack.names import Code
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.reader import MAX_RACTOR
from rbsample.ruby.threads.tags import advice
from rbsample.ruby.vm import Vm
from rbsample.sampling.compiled.codes import Codes
from rbsample.sampling.compiled.delegate import Delegate
from rbsample.sampling.compiled.watches import Watches
from rbsample.sampling.source import KnownThread, Sample, Settings, Source, Ticked, leaves_of
from rbsample.target.live_memory import LiveMemory
from rbsample.target.process import LiveProcess

NODE_GONE, NODE_UNREADABLE = -2, -1

# Past any of these, the cache is emptied.
_MAX_CODES, _MAX_NODES, _MAX_CODE_BYTES = 20_000, 300_000, 32 << 20
_FEW_CODES = 3000  # so many are kept from period to period, however old
_SLOTS = struct.Struct("<qq")
_DESCRIPTION = struct.Struct("<qQQQ")  # a thread's id, its ractor's, its address, and its fiber's stack

_log = logging.getLogger("rbsample")


class Record(NamedTuple):
    """The one thing that the core says of a thread. It comes as a plain tuple."""

    tick: int  # its place among those that were taken with it
    process: int
    thread: int
    node: int
    status: int
    tags: int  # these three are numbers that the delegate gave, or 0
    wait: int
    capture: int
    allocated: int
    description: tuple[bytes, ...]  # each of these is empty if it is as it was
    calls: tuple[bytes, ...]
    native: tuple[bytes, ...]  # its control frames, and the C stack if the core captured it without the hook


class CompiledSource(Source):
    def __init__(self, settings: Settings, extension: Any) -> None:
        super().__init__(settings)
        clues = "\0".join(settings.recognisers.clues if settings.recognisers else ()).encode()
        self.core = extension.Core(*settings[:5], bool(settings.tags), bool(settings.native), clues)
        self.watches = Watches()
        self._delegates: dict[int, Delegate] = {}
        self._vms: dict[int, Vm] = {}
        self._answers: dict[int, Any] = {}  # of the delegates, until their records are decoded
        self._numbers = count(1)
        self._codes_per_period = 0  # in the first one since the cache was emptied
        self._begin_cache()

    def add_process(self, key: int, vm: Vm, allocation_counters: Sequence[int] = ()) -> None:
        self._vms[key], self._delegates[key] = vm, Delegate(self, key, vm)
        pid, at = vm.target.pid if isinstance(vm.target, LiveProcess) else 0, offsets_of(vm)
        counters, reads_by_callback = (
            array("Q", allocation_counters).tobytes(),
            not isinstance(vm.memory, LiveMemory),
        )
        pidfd = vm.target.pidfd if isinstance(vm.target, LiveProcess) else None
        self.core.add_process(key, pid, at, counters, self._delegates[key], reads_by_callback, pidfd or 0)
        if self.settings.native:
            self.settings.native.add_process(key, vm.target, at)

    def remove_process(self, key: int) -> list[int]:
        self.name_code()
        self.core.remove_process(key)
        del self._vms[key], self._delegates[key]
        return super().remove_process(key)

    def run(self, until_ns: int, end_slot: int, births_from_ns: int, births_every_ns: int) -> bool:
        return bool(self.core.run(until_ns, end_slot, births_from_ns, births_every_ns))

    def pace(self, period_ns: int, start_ns: int) -> None:
        super().pace(period_ns, start_ns)
        self.core.pace(period_ns, start_ns)

    def tick(self) -> None:
        self.core.tick()

    def interrupt(self) -> None:
        self.core.interrupt()

    def take(self) -> Iterator[Ticked]:
        self.name_code()
        slots, records, self.ended, failures = self.core.take()
        for reason, times in failures.items():
            _log.debug("%d read%s had to be repeated: %s", times, "s"[: times > 1], reason)
        by_tick = {tick: list(its) for tick, its in groupby(records, itemgetter(0))}
        for tick, (first, last) in enumerate(_SLOTS.iter_unpack(slots)):
            yield Ticked(first, last, map(self._decode, map(Record._make, by_tick.get(tick, ()))))
        self._answers.clear()
        if self.settings.native:
            self.settings.native.release_captures()
        codes = self.codes
        if len(codes.codes) > _MAX_CODES or codes.node_count() > _MAX_NODES or codes.size > _MAX_CODE_BYTES:
            self.empty_cache()

    def wake(self, thread: KnownThread) -> None:
        self.core.wake(thread.description.process, thread.address)

    def end_period(self) -> None:
        """A recorder that is left running must neither keep code that has long gone nor relearn the rest."""
        codes = len(self.codes.codes)
        self._codes_per_period = self._codes_per_period or codes
        if codes > max(_FEW_CODES, self._codes_per_period * 3 // 2):
            self.empty_cache()

    def empty_cache(self) -> None:
        self.core.forget()
        self._begin_cache()

    def counters(self) -> Counter[str]:
        return Counter(self.core.counters())

    def close(self) -> None:
        self.core.close()

    def name_code(self) -> Code:
        """Names all that is new, and gives the newest."""
        self.codes.add(self._vms, *self.core.take_code())
        return self.codes.codes[-1]

    def keep(self, answer: object) -> int:
        self._answers[number := next(self._numbers)] = answer
        return number

    def wait_at(self, node: int) -> str:
        """What takes no more than the stack to tell."""
        if node not in self._waits:
            self._waits[node] = wait_in_ruby(self.stacks.frames_of(self.codes.stack(node, self.stacks)))
        return self._waits[node]

    def parking_at(self, node: int) -> Wait:
        if node not in self._parkings:
            self._parkings[node] = parking_of(self.stacks.frames_of(self.codes.stack(node, self.stacks)))
        return self._parkings[node]

    def _begin_cache(self) -> None:
        self._parkings: dict[int, Wait] = {}  # by node
        self.codes = Codes(self._learn)
        self._waits = {NODE_UNREADABLE: ""}  # by node
        self._codes_per_period = 0
        if self.settings.native:  # then no profile shares them
            self.stacks = Stacks()

    def _learn(self, process: int, code: Code) -> None:
        if code.first and (finder := self._delegates[process].finder):
            finder.learn_file(code.first.path)

    def _decode(self, record: Record) -> Sample:
        _, process, thread, node, flags, tags, wait, _, allocated, description, calls, native = record
        if node == NODE_GONE:
            return self.forget(process, thread)
        described = self._describe(record) if description else None
        mixed = self._mixed(record) if native else None
        stack = 0 if mixed else self._stack(node, flags)
        waits_on = self._answers[wait] if wait else ""
        if flags == BLOCKED and not wait and self.settings.recognisers:
            waits_on = self.wait_at(node)
        if labels := self._answers[tags] if tags else None:
            self.notes |= dict.fromkeys(advice(labels))
        return Sample(
            self.lanes[process].key_of(thread),
            process,
            stack,
            flags,
            waits_on,
            allocated,
            described,
            labels,
            self._calls(self._delegates[process], calls) if calls else None,
            mixed,
        )

    def _calls(self, delegate: Delegate, parts: Sequence[bytes]) -> list[Call]:
        assert delegate.finder
        return self.watches.calls(delegate.vm, delegate.finder.recognisers, self.codes, parts)

    def _stack(self, node: int, flags: int) -> int:
        stacks = self.stacks
        if node == NODE_UNREADABLE:
            stack = stacks.intern([UNREADABLE])
        else:
            stack = self.codes.stack(node, stacks) or stacks.intern([NO_FRAMES])
        return stacks.intern(leaves_of(flags), stack) if flags >= CPU_WAIT else stack

    def _mixed(self, record: Record) -> Any:
        assert self.settings.native
        frames, *c_stack = record.native
        captured = b"".join(c_stack) or record.capture
        return self.settings.native.sample(
            record.process, captured, self.codes.codes, frames, leaves_of(record.status)
        )

    def _describe(self, record: Record) -> Thread:
        numbers, *copies = record.description
        tid, ractor, address, stack = _DESCRIPTION.unpack(numbers)
        delegate, lanes = self._delegates[record.process], self.lanes[record.process]
        fiber = lanes.enter(record.thread, address) if stack else 0
        name = "main" if address == delegate.main_thread else ""
        if copies and len(copies[0]) >= TEXT_HEADER.size:
            name = delegate.vm.iseqs.text(copies[0])
        description = Thread(record.process, tid, name, ractor & MAX_RACTOR, fiber)
        self.threads[lanes.key_of(record.thread)] = KnownThread(address, description)
        return description
