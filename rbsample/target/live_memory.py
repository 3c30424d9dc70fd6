"""A running process's memory, through process_vm_readv and nothing else."""

import ctypes
import errno
import struct
from array import array
from collections.abc import Callable, Sequence

from rbsample._core import choose_core
from rbsample.target.memory import MAX_READ, SPAN, BadMemory, Memory, Span, TargetGone, pack_spans

_MAX_SPANS = 1024  # IOV_MAX
_MAX_PACKED = _MAX_SPANS * SPAN.size
_SCRATCH_SIZE = 256 << 10

# PyDLL keeps the GIL: giving it up for a call of a few microseconds can cost milliseconds to get it back.
# Declared argument types would be converted at every call, and libffi widens each int to a register.
_readv = ctypes.PyDLL(None, use_errno=True).process_vm_readv


def _destination(size: int) -> tuple[memoryview, bytes]:
    """A buffer, and the iovec that names it."""
    buffer = array("B", [0]) * size
    return memoryview(buffer), SPAN.pack(buffer.buffer_info()[0], size)


_scratch: list[tuple[memoryview, bytes]] = []  # those that no thread is using


class LiveMemory(Memory):
    def __init__(self, pid: int) -> None:
        self.pid = pid
        compiled = choose_core().compiled
        self._read: Callable[[int, bytes, int], bytes | None] = compiled.read if compiled else _read

    def read(self, address: int, size: int) -> bytes:
        """Not through `_read_prefix`, to save a call on each of the dozens of reads of a tick."""
        if size > MAX_READ:
            raise BadMemory(f"a read of {size} bytes")
        try:
            data = self._read(self.pid, SPAN.pack(address, size), size)
        except struct.error:
            raise BadMemory("an address or size out of range") from None
        if data is None:
            raise TargetGone
        if len(data) != size:
            raise BadMemory(f"nothing is mapped at {address + len(data):#x}")
        return data

    def read_packed(self, spans: bytes, size: int) -> bytes:
        if len(spans) > _MAX_PACKED:
            parts = [spans[at : at + _MAX_PACKED] for at in range(0, len(spans), _MAX_PACKED)]
            return b"".join([self.read_packed(part, sum(memoryview(part).cast("Q")[1::2])) for part in parts])
        data = self._read_prefix(spans, size)
        if len(data) != size:
            raise BadMemory("unmapped memory")
        return data

    def read_prefix(self, address: int, size: int) -> bytes:
        return self._read_prefix(pack_spans([(address, size)]), size)

    def read_each(self, spans: Sequence[Span]) -> list[bytes | None]:
        found: list[bytes | None] = []
        count = _MAX_SPANS
        while len(found) < len(spans):
            batch = spans[len(found) : len(found) + count]
            count = min(2 * count, _MAX_SPANS)
            try:
                data = self._read_prefix(pack_spans(batch), sum(size for _, size in batch))
            except BadMemory:
                found.extend(super().read_each(batch))
                continue
            end = 0
            for index, (_, size) in enumerate(batch):
                end += size
                if end > len(data):  # the kernel stops at the first bad span; go on after it
                    found.append(None)
                    count = 2 * index + 1  # so that many bad spans don't cost a whole batch each
                    break
                found.append(data[end - size : end])
        return found

    def _read_prefix(self, spans: bytes, size: int) -> bytes:
        if not 0 <= size <= MAX_READ:
            raise BadMemory(f"a read of {size} bytes")
        if (data := self._read(self.pid, spans, size)) is None:
            raise TargetGone
        return data


def _read(pid: int, spans: bytes, size: int) -> bytes | None:
    """The bytes up to the first that is unmapped, or None if the process has gone."""
    try:
        buffer, iovec = destination = _scratch.pop() if size <= _SCRATCH_SIZE else _destination(size)
    except IndexError:
        buffer, iovec = destination = _destination(_SCRATCH_SIZE)
    copied = _readv(pid, iovec, 1, spans, len(spans) >> 4, 0)
    data = buffer[:copied].tobytes() if copied > 0 else b""
    if size <= _SCRATCH_SIZE:
        _scratch.append(destination)
    return None if copied < 0 and ctypes.get_errno() in (errno.ESRCH, errno.EPERM, errno.ENOSYS) else data
