"""Puma's pool of threads."""

from collections.abc import Sequence
from functools import cached_property

from rbsample.operations.servers.server import Server, StartOf
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.servers import Load
from rbsample.ruby.heap.lookups import Queues
from rbsample.ruby.locals import ControlFrame


class Puma(Server):
    method = "Puma::Server#handle_servers"

    @staticmethod
    def may_run_on(thread_name: str, command: str) -> bool:
        return thread_name in ("puma srv", "puma server")

    def load(self, frames: Sequence[ControlFrame], start_of: StartOf) -> Load:
        objects, variables = self.vm.objects, self.vm.values.variables
        server = variables.of(frames[0].receiver)
        pool = variables.of(server.get("@thread_pool", 0))
        spawned, idle, most = (objects.integer(pool.get(it, 0), 0) for it in ("@spawned", "@waiting", "@max"))
        todo, served = pool.get("@todo", 0), server.get("@requests_count")
        is_array = objects.is_a(todo, "RUBY_T_ARRAY")  # from Puma 7 it is a Queue
        return Load(
            "Puma",
            busy=spawned - idle,
            capacity=max(most, spawned),
            queued=objects.array_span(todo)[1] if is_array else self._queues.length(todo),
            served=objects.integer(served, 0) if served else UNKNOWN,
        )

    @cached_property
    def _queues(self) -> Queues:
        return Queues(self.vm)
