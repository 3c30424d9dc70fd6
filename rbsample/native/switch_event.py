"""The registers with which a thread last left its CPU. This takes the right to sample the kernel."""

import mmap

from rbsample.native import perf_events as perf
from rbsample.native.registers import Registers

_SWITCHED_OUT = 1 << 13


class SwitchEvent(perf.Event):
    """Each switch writes a sample, then a record of its direction. The ring is written backward."""

    def __init__(self, tid: int) -> None:
        flags = perf.RECORD_SWITCHES | perf.WRITE_BACKWARD
        super().__init__(tid, perf.CONTEXT_SWITCHES, 1, flags, mmap.PAGESIZE)

    def registers(self, head: int) -> Registers | None:
        """None if the thread is on a CPU. They hold for as long as `head()` stays at `head`."""
        kind, flags, size = self.header(head)
        if kind != perf.SWITCH or not flags & _SWITCHED_OUT:
            return None
        position = head + size
        kind, _, size = self.header(position)
        sample = perf.parse_sample(self.body(position, size)) if kind == perf.SAMPLE else None
        return sample[0] if sample else None
