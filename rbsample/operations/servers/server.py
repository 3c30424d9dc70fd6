"""What the reader of a server must say."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from rbsample.profile.servers import Load
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.vm import Vm

StartOf = Callable[[str], int | None]  # when a job began, in Unix nanoseconds, by its id


class Server(ABC):
    """It is found by a method that some of its threads stay in for as long as they live."""

    method: str
    depth = 8  # control frames from the start of the thread, within which that method is
    listens = True

    def __init__(self, vm: Vm) -> None:
        self.vm = vm

    @staticmethod
    @abstractmethod
    def may_run_on(thread_name: str, command: str) -> bool:
        """Only the stacks of such threads are searched."""

    @abstractmethod
    def load(self, frames: Sequence[ControlFrame], start_of: StartOf) -> Load:
        """From each call of its method. Raises BadMemory."""
