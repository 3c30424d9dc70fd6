"""perf_event_open, and the records that the kernel writes to an event's ring."""

import ctypes
import mmap
import os
import struct

from rbsample.native.capture import registers as r

TASK_CLOCK, CONTEXT_SWITCHES = 1, 3
# Bits of perf_event_attr's flags.
DISABLED, USER_ONLY = 1 << 0, 1 << 5 | 1 << 6
RECORD_SWITCHES, WRITE_BACKWARD = 1 << 26, 1 << 27
# Types of records.
LOST, SAMPLE, SWITCH = 2, 9, 14

ENABLE, DISABLE, REFRESH = 0x2400, 0x2401, 0x2402  # ioctls; the last enables for so many more samples

_SYS_PERF_EVENT_OPEN = 241 if r.IS_ARM else 298
_TYPE_SOFTWARE = 1
_SAMPLE_REGISTERS, _SAMPLE_STACK = 1 << 12, 1 << 13
_CLOSE_ON_EXEC = 8
_ABI_64 = 2
_ATTRIBUTES = struct.Struct("<IIQQQ8xQI28xQI20x")
HEADER = struct.Struct("<IHH")
_WORD = struct.Struct("<Q")
_HEAD_AT, _TAIL_AT = 1024, 1032

# The registers that a sample holds, as bits of perf's numbers, and in that order by DWARF's.
# All of aarch64's would not fit in what the core copies, and no unwind rule needs the first eight.
_REGISTER_MASK = 0x1_FFFF_FF00 if r.IS_ARM else 0xFF01FF
_PERF_ORDER = range(8, 33) if r.IS_ARM else (0, 3, 2, 1, 4, 5, r.FP, r.SP, r.PC, *range(8, 16))
_PLACES = [_PERF_ORDER.index(each) if each in _PERF_ORDER else -1 for each in range(r.REGISTER_COUNT)]
_REGISTERS = struct.Struct(f"<Q{len(_PERF_ORDER)}Q")
SAMPLE_SIZE = HEADER.size + _REGISTERS.size  # without a stack
SP_IN_SAMPLE = HEADER.size + _WORD.size * (1 + _PLACES[r.SP])

libc = ctypes.PyDLL(None, use_errno=True)  # keeps the GIL, so that no other thread of ours gets in between
_mmap = libc.mmap
_mmap.restype = ctypes.c_ssize_t
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


class Event:
    """A software event on one thread. Its samples hold the thread's user registers. Raises OSError."""

    def __init__(
        self, tid: int, kind: int, period: int, flags: int, ring_size: int, stack_size: int = 0
    ) -> None:
        sample_type = _SAMPLE_REGISTERS | (_SAMPLE_STACK if stack_size else 0)
        wake_every = 0 if flags & WRITE_BACKWARD else 1
        attributes = _ATTRIBUTES.pack(
            _TYPE_SOFTWARE,
            _ATTRIBUTES.size,
            kind,
            period,
            sample_type,
            flags,
            wake_every,
            _REGISTER_MASK,
            stack_size,
        )
        numbers = map(ctypes.c_long, (tid, -1, -1, _CLOSE_ON_EXEC))
        self.descriptor: int = libc.syscall(ctypes.c_long(_SYS_PERF_EVENT_OPEN), attributes, *numbers)
        if self.descriptor < 0:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code))
        self._size = ring_size
        # The kernel overwrites a ring that is mapped read-only, and drops records for one that is not.
        # Python's own mmap would not tell the address of such a ring, which the core reads.
        protection = mmap.PROT_READ | (0 if flags & WRITE_BACKWARD else mmap.PROT_WRITE)
        self._length = mmap.PAGESIZE + ring_size
        self.address: int = _mmap(None, self._length, protection, mmap.MAP_SHARED, self.descriptor, 0)
        if self.address == -1:
            code = ctypes.get_errno()
            os.close(self.descriptor)
            raise OSError(code, os.strerror(code))
        self._ring = memoryview((ctypes.c_ubyte * self._length).from_address(self.address)).cast("B")

    def control(self, request: int, argument: bytes | int = 0) -> None:
        libc.ioctl(self.descriptor, ctypes.c_ulong(request), argument)

    def head(self) -> int:
        """Where the kernel has written to."""
        return int(_WORD.unpack_from(self._ring, _HEAD_AT)[0])

    def release(self, position: int) -> None:
        """Lets the kernel write over all before `position`."""
        _WORD.pack_into(self._ring, _TAIL_AT, position)

    def header(self, position: int) -> tuple[int, int, int]:
        """The type, flags and size of a record."""
        return HEADER.unpack_from(self._ring, mmap.PAGESIZE + position % self._size)

    def body(self, position: int, size: int) -> bytes:
        start, size = (position + HEADER.size) % self._size, size - HEADER.size
        body = self._ring[mmap.PAGESIZE + start : mmap.PAGESIZE + start + size].tobytes()
        return (
            body + self._ring[mmap.PAGESIZE : mmap.PAGESIZE + size - len(body)] if len(body) < size else body
        )

    def close(self) -> None:
        self._ring.release()
        libc.munmap(ctypes.c_void_p(self.address), ctypes.c_size_t(self._length))
        os.close(self.descriptor)


def parse_sample(body: bytes) -> tuple[r.Registers, bytes] | None:
    """The registers and the copy of the stack. None for a thread that has no user state left."""
    if len(body) < _REGISTERS.size:
        return None
    abi, *values = _REGISTERS.unpack_from(body)
    if abi != _ABI_64:
        return None
    values.append(None)  # for the registers that it lacks
    start = _REGISTERS.size + _WORD.size
    copied = _WORD.unpack_from(body, len(body) - _WORD.size)[0] if len(body) > start else 0
    return [values[place] for place in _PLACES], body[start : start + copied]


def parse_lost(body: bytes) -> int:
    return int(_WORD.unpack_from(body, _WORD.size)[0])
