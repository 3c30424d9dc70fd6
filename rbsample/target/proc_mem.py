"""A running process's memory through /proc/PID/mem, for reading a lot of it.

process_vm_readv pins each page that it reads, and since Linux 5.19 the kernel gives a process its own copy of
a page before pinning it. Reading a forked worker's whole heap that way would undo all its sharing with its
parent. This file is read without pinning, at the price of a system call for each span.
"""

import os

from rbsample.errors import AttachError
from rbsample.target.memory import MAX_READ, BadMemory, Memory, TargetGone


class ProcMem(Memory):
    """It stays with the program that ran when it was opened: after an exec, the target is gone."""

    def __init__(self, pid: int) -> None:
        try:
            self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except PermissionError:
            raise AttachError(
                f"No permission to open /proc/{pid}/mem, the only way to read a whole heap without copying "
                "the pages that the process shares with its forks.",
                "Run rbsample with sudo or as the process's user, or give it CAP_DAC_READ_SEARCH too.",
            ) from None
        except (FileNotFoundError, ProcessLookupError):
            raise AttachError(f"Process {pid} has just exited.") from None

    def read(self, address: int, size: int) -> bytes:
        if not 0 <= size <= MAX_READ:
            raise BadMemory(f"a read of {size} bytes")
        try:
            data = os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            raise BadMemory(f"nothing is mapped at {address:#x}") from None
        if len(data) == size:
            return data
        raise BadMemory(f"nothing is mapped at {address + len(data):#x}") if data else TargetGone

    def read_into(self, address: int, buffer: memoryview) -> int:
        """Fills `buffer` up to the first byte that is unmapped, and gives how many bytes that was."""
        try:
            size = os.preadv(self._descriptor, (buffer,), address)
        except (OSError, OverflowError):
            return 0
        if not size and len(buffer):
            raise TargetGone
        return size

    def close(self) -> None:
        os.close(self._descriptor)
