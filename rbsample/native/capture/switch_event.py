"""Whether a thread has run, and the registers with which it last left its CPU."""

import mmap

from rbsample.native.capture import perf_events as perf
from rbsample.native.capture.registers import Registers

_SWITCHED_OUT, _PREEMPTED = 1 << 13, 1 << 14


class SwitchEvent(perf.Event):
    """`head()` moves whenever the thread gets or leaves a CPU. Reading it takes no system call.

    A switch writes a record of its direction, and before that, if we may sample the kernel, a sample.
    The ring is written backward, so that the latest record is at the head.
    """

    def __init__(self, tid: int, may_sample_kernel: bool) -> None:
        flags = perf.RECORD_SWITCHES | perf.WRITE_BACKWARD | (0 if may_sample_kernel else perf.USER_ONLY)
        super().__init__(tid, perf.CONTEXT_SWITCHES, 1, flags, mmap.PAGESIZE)

    def is_preempted(self, head: int) -> bool:
        """Whether the thread is off its CPU but wants it back."""
        kind, flags, _ = self.header(head)
        return kind == perf.SWITCH and bool(flags & _PREEMPTED)

    def registers(self, head: int) -> Registers | None:
        """None if the thread is on a CPU. They hold for as long as `head()` stays at `head`."""
        kind, flags, size = self.header(head)
        if kind != perf.SWITCH or not flags & _SWITCHED_OUT:
            return None
        position = head + size
        kind, _, size = self.header(position)
        sample = perf.parse_sample(self.body(position, size)) if kind == perf.SAMPLE else None
        return sample[0] if sample else None
