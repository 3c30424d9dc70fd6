"""A worker of Unicorn. It takes one request at a time, straight from the listening socket."""

from collections.abc import Sequence

from rbsample.operations.servers.server import Server, StartOf
from rbsample.profile.servers import Load
from rbsample.ruby.locals import ControlFrame

_IDLE_FRAMES = 2  # its loop waits in a method that it calls itself, and an app runs far above that


class Unicorn(Server):
    method = "Unicorn::HttpServer#worker_loop"
    depth = 64  # with those of Bundler and of a monitor's wrappers

    @staticmethod
    def may_run_on(thread_name: str, command: str) -> bool:
        return thread_name == "main" and " worker[" in command

    def load(self, frames: Sequence[ControlFrame], start_of: StartOf) -> Load:
        above = (frames[0].cfp - self.vm.word("context.top_frame", frames[0].ec)) // self.vm.layout.sizes[
            "frame"
        ]
        return Load("Unicorn", busy=int(above > _IDLE_FRAMES), capacity=1)
