"""What a running process and a core file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TypeVar

from rbsample.target.elf.binary import Binary
from rbsample.target.files import TargetFiles
from rbsample.target.memory import Memory, Span
from rbsample.target.proc.maps import Mapping

_Self = TypeVar("_Self", bound="Target")


class Target(ABC):
    """Paths and the command line are the target's own text: show them with `escape_control_chars`."""

    pid: int
    memory: Memory

    @property
    @abstractmethod
    def machine(self) -> str:
        """Such as "x86_64" or "aarch64"."""

    @property
    @abstractmethod
    def word_size(self) -> int: ...

    @property
    @abstractmethod
    def executable_path(self) -> str:
        """The main program, or "" if that is not known."""

    @property
    @abstractmethod
    def files(self) -> TargetFiles:
        """Where the paths that it names are opened."""

    @property
    def is_stopped(self) -> bool:
        """Whether a signal or a debugger has stopped it, so that none of its threads can run."""
        return False

    @abstractmethod
    def mappings(self) -> list[Mapping]:
        """In order of address."""

    @abstractmethod
    def binaries(self) -> list[Binary]:
        """In order of address."""

    @abstractmethod
    def command_line(self) -> list[str]: ...

    @abstractmethod
    def host_tid(self, tid: int) -> int | None:
        """Our number for the thread that the target calls `tid`, or None if it has no such thread."""

    def populated(self, mapping: Mapping) -> Iterator[Span]:
        """The parts of a mapping that have ever been written."""
        yield mapping.start, mapping.end - mapping.start

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
