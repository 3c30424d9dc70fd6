"""From a pthread_t to the kernel's thread id."""

from rbsample.target.base import Target
from rbsample.target.memory import BadMemory

# Where struct pthread keeps it: glibc on x86-64, musl on x86-64, glibc on aarch64, musl on aarch64.
_LIKELY_OFFSETS = (720, 48, 208, 32)
_REACH = 1024
_LARGEST_ID = 1 << 22
_SMALLEST_UNMISTAKABLE_ID = 300  # a smaller number could be any counter


class OsThreads:
    """Ruby's own record of the id is missing before 3.1 and stale after a fork, so libc's is read."""

    def __init__(self, target: Target, offset: int | None) -> None:
        self._target = target
        self.offset = offset

    def calibrate(self, pthread: int) -> None:
        likely = (offset for offset in _LIKELY_OFFSETS if self._id_at(pthread + offset))
        others = (at for at in range(0, _REACH, 4) if self._id_at(pthread + at, _SMALLEST_UNMISTAKABLE_ID))
        self.offset = next(likely, None) or next(others, None)

    def id_of(self, pthread: int) -> int:
        """As our pid namespace numbers it; 0 if that is not known."""
        return self._id_at(pthread + self.offset) if pthread and self.offset is not None else 0

    def host_id(self, inner: int) -> int:
        return (0 < inner <= _LARGEST_ID and self._target.host_tid(inner)) or 0

    def _id_at(self, address: int, smallest: int = 1) -> int:
        try:
            inner = int.from_bytes(self._target.memory.read(address, 4), "little")
        except BadMemory:
            return 0
        return self.host_id(inner) if inner >= smallest else 0
