"""Sidekiq's processors. Its queues are in Redis, but each job says when it entered one."""

import re
from collections.abc import Sequence
from contextlib import suppress

from rbsample.operations.servers.server import Server, StartOf
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.servers import Load
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.objects.basic import is_pointer
from rbsample.target.memory import BadMemory

_ID = re.compile(r'"jid":"(\w+)"')
_ENQUEUED = re.compile(r'"enqueued_at":(\d{10})(\d{3}|\.\d+)[,}]')  # from Sidekiq 8, in milliseconds
_MAX_JOB_BYTES = 16_384
_JOBS_AT_ONCE = 4


class Sidekiq(Server):
    method = "Sidekiq::Processor#run"
    listens = False

    @staticmethod
    def may_run_on(thread_name: str, command: str) -> bool:
        return thread_name == "processor" or thread_name.endswith("/processor")

    def load(self, frames: Sequence[ControlFrame], start_of: StartOf) -> Load:
        jobs = list(filter(is_pointer, (self.vm.values.variable(each.receiver, "@job") for each in frames)))
        waits = [ns for job in jobs[:_JOBS_AT_ONCE] if (ns := self._waited_ns(job, start_of)) is not None]
        return Load(
            "Sidekiq", len(jobs), len(frames), waited_ns=sum(waits) // len(waits) if waits else UNKNOWN
        )

    def _waited_ns(self, work: int, start_of: StartOf) -> int | None:
        """A UnitOfWork has the queue and then the job's JSON, whose arguments come before these keys."""
        objects = self.vm.objects
        with suppress(BadMemory, IndexError):
            text, size = objects.raw_string(objects.struct_items(work, 2)[1], _MAX_JOB_BYTES)
            seconds, fraction = _ENQUEUED.findall(text)[-1]
            if size <= _MAX_JOB_BYTES and (start_ns := start_of(_ID.findall(text)[-1])):
                return max(0, start_ns - round(float(f"{seconds}.{fraction.lstrip('.')}") * 1e9))
        return None
