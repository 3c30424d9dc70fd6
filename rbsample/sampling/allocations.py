"""Estimates how many objects each request, job or test allocates.

Ruby counts allocations for the whole process. So the counter is read whenever the sampler is back in Python
anyway, as it is when an operation begins or ends, and its rise is shared out by who held the GVL meanwhile.
"""

from collections import Counter
from collections.abc import Callable

from rbsample.profile.operations import OperationLog
from rbsample.profile.samples import GVL_WAIT, RUNNING, STATE_MASK
from rbsample.sampling.reader import Changes, Reader

READ_EVERY_NS = 20_000_000  # at most; a thread keeps the GVL for 100 ms

_LONG_NS = 250_000_000


class MeteredLog(OperationLog):
    """`read_counter` gives a process's total_allocated_objects, or None if it can't be read."""

    def __init__(self, read_counter: Callable[[int], int | None]) -> None:
        super().__init__()
        self._read_counter = read_counter
        self._working: dict[int, int] = {}  # by thread, its instance
        self._began_ns: dict[int, int] = {}  # by instance, oldest first
        self._running: dict[int, int] = {}  # by thread, its process
        self._ticks: dict[int, list[int | None]] = {}  # by process: the instance with the GVL at each, if any
        self._counters: dict[int, int] = {}  # by process, at the last reading
        self._read_at_ns = 0

    def switch(self, thread: int, key: int | None, at_ns: int) -> None:
        super().switch(thread, key, at_ns)
        if key is None:
            self._working.pop(thread, None)
        else:
            self._working[thread] = key
            self._began_ns.setdefault(key, at_ns)

    def end(self, key: int, at_ns: int, cut_off: bool = False) -> None:
        super().end(key, at_ns, cut_off)
        self._began_ns.pop(key, None)

    def count_tick(self, changes: Changes, reader: Reader) -> None:
        if not self._counters:
            return
        for thread, sample in changes.samples.items():
            if sample and sample.flags & STATE_MASK == RUNNING:
                self._running[thread] = reader.threads[thread].description.process
            else:
                self._running.pop(thread, None)
        for thread, process in self._running.items():
            if (ticks := self._ticks.get(process)) is not None:
                ticks += [self._working.get(thread)] * (1 + len(changes.steps))

    def share_out(self, now_ns: int, reader: Reader, is_due: bool) -> None:
        """It must be `is_due` before `take`, which forgets the instances that have ended."""
        if not (self._working or self._counters):
            return
        if self._counters and not is_due and now_ns - self._read_at_ns < READ_EVERY_NS:
            return
        samples, threads = reader.samples, reader.threads
        if not self._counters:
            running = (thread for thread, sample in samples.items() if sample.flags & STATE_MASK == RUNNING)
            self._running = {each: threads[each].description.process for each in running if each in threads}
        self._read_at_ns = now_ns
        busy = {threads[thread].description.process for thread in self._working if thread in threads}
        for process in busy | self._counters.keys():
            ticks = self._ticks.get(process)
            if process in busy and ticks is not None and not ticks:
                continue  # it has not been seen running, so whatever it did goes to whoever is seen next
            before, now = self._counters.pop(process, None), self._read_counter(process)
            self._ticks.pop(process, None)
            if ticks and before is not None and now is not None and now >= before:
                for key in ticks:
                    if key is not None:
                        self.add_allocations(key, (now - before) // len(ticks))
            if process in busy and now is not None:
                self._counters[process], self._ticks[process] = now, []

    def has_rivals(self, now_ns: int, reader: Reader) -> bool:
        """Whether long operations take turns with one GVL. Only frequent readings can tell theirs apart."""
        if len(self._working) < 2 or now_ns - next(iter(self._began_ns.values())) <= _LONG_NS:
            return False
        samples, threads = reader.samples, reader.threads
        rivals = Counter(
            threads[thread].description.process
            for thread, key in self._working.items()
            if now_ns - self._began_ns[key] > _LONG_NS
            and thread in samples
            and samples[thread].flags & STATE_MASK in (RUNNING, GVL_WAIT)
        )
        return any(count > 1 for count in rivals.values())
