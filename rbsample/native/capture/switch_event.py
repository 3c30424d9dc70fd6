"""The registers with which a thread leaves its CPU. This takes the right to sample the kernel."""

import mmap

from rbsample.native.capture import perf_events as perf
from rbsample.native.capture.registers import WORD_MASK, Registers

SP_AT = perf.HEADER.size + perf.SP_IN_SAMPLE  # counted from the newest record

_SWITCHED_OUT = 1 << 13
_SWITCH_BYTES = perf.SAMPLE_SIZE + 2 * perf.HEADER.size  # a sample, a record of leaving and one of returning


class SwitchEvent(perf.Event):
    """A switch writes a sample and then a record of its direction, backward, so the newest is at the head.

    The event stays on between captures, since a thread that is queued for a CPU has left it already. A sample
    at every switch can halve a program's speed, so the kernel turns it off when `allowance` is used up.
    """

    def __init__(self, tid: int, allowance: int) -> None:
        flags = perf.DISABLED | perf.RECORD_SWITCHES | perf.WRITE_BACKWARD
        super().__init__(tid, perf.CONTEXT_SWITCHES, 1, flags, mmap.PAGESIZE)
        self._allowance = self._granted = allowance
        self.control(perf.REFRESH, allowance)

    def renew(self) -> bool:
        """Tops the allowance up. False if it had run out, after which the records can't be trusted."""
        left = self._switches_left()
        if 0 < left <= self._allowance * 3 // 4:
            self.control(perf.REFRESH, self._allowance - left)
            if self._switches_left() <= 0:
                return False
            self._granted += self._allowance - left
        return left > 0

    def newest(self, head: int) -> bytes:
        return self.body(head - perf.HEADER.size, _SWITCH_BYTES + perf.HEADER.size)

    def is_on(self) -> bool:
        return self._switches_left() > 0

    def renewal_due_at(self) -> int:
        """As a number of bytes written to the ring."""
        return (self._granted - self._allowance // 2) * _SWITCH_BYTES

    def _switches_left(self) -> int:
        return self._granted - ((-self.head() & WORD_MASK) + _SWITCH_BYTES // 2) // _SWITCH_BYTES


def switched_out_registers(records: bytes) -> Registers | None:
    """From the newest records of an event that is on. None unless they show the thread to be off its CPU."""
    kind, flags, size = perf.HEADER.unpack_from(records)
    if kind != perf.SWITCH or not flags & _SWITCHED_OUT or size != perf.HEADER.size:
        return None
    is_sample = perf.HEADER.unpack_from(records, size)[0] == perf.SAMPLE
    sample = perf.parse_sample(records[2 * size :]) if is_sample else None
    return sample[0] if sample else None
