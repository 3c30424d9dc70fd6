"""One process of those being recorded, through its life: not yet Ruby, Ruby, another program, gone."""

from collections.abc import Callable, Sequence
from itertools import count

from rbsample.errors import AttachError
from rbsample.profile.model import UNLISTED, Process, Thread
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.discovery import LayoutRefused, attach, attach_to_fork, is_fork_of
from rbsample.ruby.thread_list import VmGone
from rbsample.ruby.vm import Vm
from rbsample.sampling.collector import Collector
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.reader import ProcessReader
from rbsample.sampling.seat import Seat
from rbsample.sampling.sighting import Sighting
from rbsample.target import procfs
from rbsample.target.memory import TargetGone
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import Tasks

_FIRST_RETRY_NS = 5_000_000
_LAST_RETRY_NS = 2_000_000_000
_BOOTING_GAP_NS = 200_000_000  # a Ruby that fails its checks when tries are this far apart is not booting
_MAX_COMMAND_LENGTH = 500

_keys = count(1)

MakeReader = Callable[[Vm, Tasks, Seat, Sequence[str]], ProcessReader]


class Member:
    def __init__(self, process: LiveProcess, options: SamplerOptions, parent: "Member | None" = None) -> None:
        self.process = process
        self.reader: ProcessReader | None = None
        self.refusal: AttachError | None = None  # why the last try at attaching failed
        self.is_refused = False  # it runs a Ruby that no layout fits
        self.key = 0
        self.make_reader: MakeReader = parent.make_reader if parent else ProcessReader
        self._options = options
        self._relative: Vm | None = None  # the nearest Ruby among its ancestors
        if parent:
            self._relative = parent.reader.vm if parent.reader else parent._relative
        self._tasks = Tasks(process.pid)
        self._program = b""
        self._retry_at_ns = self._retry_gap_ns = 0
        self._description: Process | None = None
        self._last_ran = -1

    def adopt(self, vm: Vm, seat: Seat, collector: Collector) -> None:
        self.reader = self.make_reader(vm, self._tasks, seat, self._options.tags)
        self.refusal = self._relative = None
        self.key = next(_keys)
        self.report_to(collector)

    def report_to(self, collector: Collector) -> None:
        """Starts afresh with a collector that knows nothing of this process."""
        if self.reader:
            self.reader.vm.levels.intern_into(collector.stacks)
            self.reader.wake_all()
            for sighting in self.reader.sightings.values():
                sighting.is_described = False
            self._description, self._last_ran = None, -1
            self.describe(collector)

    def describe(self, collector: Collector) -> None:
        """Servers change their title and their user as they go."""
        process = self.process
        if self.reader and (words := process.command_line() or (not self._description and [""])):
            command = escape_control_chars(" ".join(words)[:_MAX_COMMAND_LENGTH])
            version = self.reader.vm.findings.version
            description = Process(process.pid, process.parent_pid, command, version, process.uid, process.gid)
            if description != self._description:
                self._description = description
                collector.describe_process(self.key, description)

    def try_attach(self, now_ns: int, seat: Seat, collector: Collector) -> None:
        """Tries at growing intervals, which start again when the process becomes another program."""
        program = procfs.read(f"/proc/{self.process.pid}/auxv") + self.process.executable_path.encode(
            errors="surrogateescape"
        )
        if program != self._program:
            self._program, self._retry_at_ns, self._retry_gap_ns = program, now_ns, _FIRST_RETRY_NS
        if now_ns < self._retry_at_ns:
            return
        gap = self._retry_gap_ns
        self._retry_at_ns, self._retry_gap_ns = now_ns + gap, min(gap * 3 // 2, _LAST_RETRY_NS)
        try:
            if self._relative and is_fork_of(self.process, self._relative):
                vm = attach_to_fork(self.process, self._relative)
            else:
                may_be_booting = gap <= _BOOTING_GAP_NS
                vm = attach(self.process, self._options.force_version, collector.note, may_be_booting)
        except TargetGone:
            return
        except AttachError as error:
            self.refusal = error
            if isinstance(error, LayoutRefused) and gap > _BOOTING_GAP_NS and not self.is_refused:
                self.is_refused = True
                collector.note(error.message)
            return
        if vm:
            self.adopt(vm, seat, collector)

    def look(self, collector: Collector) -> list[Sighting]:
        try:
            if (reader := self.reader) is None:
                return []
            sightings = reader.look()
            if reader.threads.failures > 1:  # once is a list in mid-change, which the next tick catches up on
                collector.count(UNLISTED)
            if not sightings and (reader.departed or reader.threads.last_ran != self._last_ran):
                self.record(sightings, collector)
            return sightings
        except (VmGone, TargetGone):
            self.detach(collector)
            return []

    def record(self, sightings: list[Sighting], collector: Collector) -> None:
        """Interprets what `look` gave, and passes each thread that has a stack to the collector."""
        reader = self.reader
        if reader is None:
            return
        try:
            for sighting in sightings:
                if not reader.interpret(sighting):
                    collector.forget(sighting.key)
                    continue
                if not sighting.is_described:
                    sighting.is_described = True
                    thread = Thread(self.key, sighting.tid, sighting.name, sighting.thread.gvl.ractor)
                    collector.describe_thread(sighting.key, thread)
                collector.see(sighting.key, sighting.stack, sighting.status, sighting.labels)
            if reader.departed or reader.threads.last_ran != self._last_ran:
                self._last_ran = reader.threads.last_ran
                last = reader.last_ran()
                collector.see_last_ran(self.key, last.key if last else None)
                while reader.departed:
                    collector.forget(reader.departed.pop().key)
        except TargetGone:
            self.detach(collector)

    def detach(self, collector: Collector) -> None:
        if self.reader:
            for sighting in [*self.reader.sightings.values(), *self.reader.departed]:
                collector.forget(sighting.key)
            collector.see_last_ran(self.key, None)
        self.reader, self._program = None, b""
        self._tasks.close()

    def close(self) -> None:
        self._tasks.close()
        self.process.close()
