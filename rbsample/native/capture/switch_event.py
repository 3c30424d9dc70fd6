"""The registers with which a thread leaves its CPU. This takes the right to sample the kernel."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from rbsample.native.capture import perf_events as perf
from rbsample.native.capture.registers import Registers

SP_AT = perf.HEADER.size + perf.SP_IN_SAMPLE  # counted from the newest record

_SWITCHED_OUT = 1 << 13
_RECORD_BYTES = 256


class SwitchEvent(perf.Event):
    """A switch writes a sample and then a record of its direction, backward, so the newest is at the head."""

    def __init__(self, tid: int, may_sample_kernel: bool) -> None:
        flags = perf.DISABLED | perf.RECORD_SWITCHES | perf.WRITE_BACKWARD
        flags |= 0 if may_sample_kernel else perf.USER_ONLY
        super().__init__(tid, perf.CONTEXT_SWITCHES, 1, flags, mmap.PAGESIZE)
        self._stale = b""

    @contextmanager
    def enabled(self) -> Iterator[None]:
        """Only for a moment: a sample at every switch would halve a program whose threads take turns."""
        self._stale = self.body(self.head() - perf.HEADER.size, _RECORD_BYTES + perf.HEADER.size)
        self.control(perf.ENABLE)
        try:
            yield
        finally:
            self.control(perf.DISABLE)

    def registers(self, records: bytes) -> Registers | None:
        """From the newest records. None unless the thread has left its CPU since the event was enabled."""
        kind, flags, size = perf.HEADER.unpack_from(records)
        if (
            kind != perf.SWITCH
            or not flags & _SWITCHED_OUT
            or size != perf.HEADER.size
            or records == self._stale
        ):
            return None
        is_sample = perf.HEADER.unpack_from(records, size)[0] == perf.SAMPLE
        sample = perf.parse_sample(records[2 * size :]) if is_sample else None
        return sample[0] if sample else None
