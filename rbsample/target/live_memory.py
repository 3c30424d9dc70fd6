"""A running process's memory, through process_vm_readv and nothing else."""

import ctypes
import errno
from array import array
from collections.abc import Callable, Sequence
from itertools import chain

from rbsample.target.memory import MAX_READ, BadMemory, Memory, Span, TargetGone

_MAX_IOVECS = 1024
_IOVEC_SIZE = 16

# PyDLL keeps the GIL: giving it up for a call of a few microseconds can cost milliseconds to get it back.
_readv = ctypes.PyDLL(None, use_errno=True).process_vm_readv
_readv.restype = ctypes.c_ssize_t
_readv.argtypes = [ctypes.c_int, *[ctypes.c_size_t] * 5]


class LiveMemory(Memory):
    def __init__(self, pid: int) -> None:
        self.pid = pid

    def read(self, address: int, size: int) -> bytes:
        return self.read_joined(((address, size),))

    def read_joined(self, spans: Sequence[Span]) -> bytes:
        data, size = self._read_prefix(spans)
        if len(data) != size:
            raise BadMemory(f"unmapped memory at or after {spans[0][0]:#x}")
        return data

    def read_each(self, spans: Sequence[Span]) -> list[bytes | None]:
        found: list[bytes | None] = []
        while len(found) < len(spans):
            batch = spans[len(found) : len(found) + _MAX_IOVECS]
            try:
                data, _ = self._read_prefix(batch)
            except BadMemory:
                found.extend(super().read_each(batch))
                continue
            end = 0
            for _, size in batch:
                end += size
                if end > len(data):  # the kernel stops at the first bad span; go on after it
                    found.append(None)
                    break
                found.append(data[end - size : end])
        return found

    def prepare(self, spans: Sequence[Span]) -> Callable[[], bytes]:
        vectors, size = _vectors(spans)
        buffer = array("B", bytes(size))
        vectors[0] = buffer.buffer_info()[0]
        if len(spans) > _MAX_IOVECS:
            parts = [self.prepare(spans[at : at + _MAX_IOVECS]) for at in range(0, len(spans), _MAX_IOVECS)]
            return lambda: b"".join([part() for part in parts])
        pid, count = self.pid, len(spans)

        def read() -> bytes:
            local = vectors.buffer_info()[0]
            copied = _readv(pid, local, 1, local + _IOVEC_SIZE, count, 0)
            if copied != size:
                self._check_alive(copied)
                raise BadMemory("unmapped memory")
            return buffer.tobytes()

        return read

    def _read_prefix(self, spans: Sequence[Span]) -> tuple[bytes, int]:
        """The bytes up to the first that is unmapped, and how many were asked for."""
        vectors, size = _vectors(spans)
        if len(spans) > _MAX_IOVECS:
            return self.prepare(spans)(), size
        buffer = array("B", bytes(size))
        vectors[0] = buffer.buffer_info()[0]
        local = vectors.buffer_info()[0]
        copied = _readv(self.pid, local, 1, local + _IOVEC_SIZE, len(spans), 0)
        if copied == size:
            return buffer.tobytes(), size
        self._check_alive(copied)
        return buffer[: max(copied, 0)].tobytes(), size

    def _check_alive(self, copied: int) -> None:
        if copied < 0 and (code := ctypes.get_errno()) in (errno.ESRCH, errno.EPERM, errno.ENOSYS):
            raise TargetGone(errno.errorcode[code])


def _vectors(spans: Sequence[Span]) -> "tuple[array[int], int]":
    """One local iovec, its address left to fill in, followed by the remote ones; and their total size."""
    try:
        vectors = array("Q", chain((0, 0), *spans))
    except OverflowError:
        raise BadMemory("an address or size out of range") from None
    size = sum(vectors[3::2])
    if size > MAX_READ:
        raise BadMemory(f"a read of {size} bytes")
    vectors[1] = size
    return vectors, size
