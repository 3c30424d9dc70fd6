"""Whom to sample: a process and, if asked, all that descend from it."""

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import has_ruby
from rbsample.sampling.collector import Collector
from rbsample.sampling.member import Member
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.seat import Seat
from rbsample.target import procfs
from rbsample.target.children import Births
from rbsample.target.memory import TargetGone
from rbsample.target.process import LiveProcess

MAX_PROCESSES = 512

_WAITING_NS, _FOLLOWING_NS, _IDLE_NS = 10_000_000, 20_000_000, 100_000_000  # between updates
_FIRST_HINT_NS = 300_000_000
_MAX_HINT_CHILDREN = 8
_LONGEST_EXEC_NS = 1_000_000_000
_STANDARD_SIGNALS = (1 << 31) - 1  # libc has handlers of its own for some others


def _handles_signals(pid: int) -> bool:
    """Ruby does, but not the copy of it that `spawn` makes, which would repeat its parent's stack."""
    status = procfs.status(f"/proc/{pid}")
    caught, blocked = (int(status.get(field, ["0"])[0], 16) for field in ("SigCgt", "SigBlk"))
    return bool(caught & ~blocked & _STANDARD_SIGNALS)


class ProcessTree:
    def __init__(self, root: Member, options: SamplerOptions, seat: Seat) -> None:
        self.root = root
        self.members = [root]
        self.has_seen_ruby = False
        self._options = options
        self._seat = seat
        self._births = Births()
        self._unreadable: set[int] = set()
        self._found_ns: dict[Member, int] = {}
        self.due_ns = 0
        self._hint_at_ns: int | None = _FIRST_HINT_NS
        self._is_full = False

    @property
    def is_over(self) -> bool:
        return not self.members or (self._options.await_ruby and self.members[0] is not self.root)

    def update(self, now_ns: int, collector: Collector) -> None:
        """Notices exits, births and processes that have become Ruby. Due again at `due_ns`."""
        for member in self.members:
            if not member.process.is_alive():
                member.detach(collector)
                member.close()
                self._found_ns.pop(member, None)
                self.members = [other for other in self.members if other is not member]
        if self._options.subprocesses:
            if self._births.may_have_happened():
                self._add_children(collector)
        elif self._hint_at_ns is not None and now_ns >= self._hint_at_ns:
            self._hint_at_ns = None if self._hint(collector) else 2 * now_ns
        for member in self.members:
            if member.reader is None and not self._is_between_programs(member, now_ns):
                member.try_attach(now_ns, self._seat, collector)
            self.has_seen_ruby |= member.reader is not None
        is_waiting = any(member.reader is None for member in self.members)
        self.due_ns = now_ns + (
            _WAITING_NS if is_waiting else _FOLLOWING_NS if self._options.subprocesses else _IDLE_NS
        )

    def close(self) -> None:
        for member in self.members:
            member.close()

    def _add_children(self, collector: Collector) -> None:
        known = {member.process.pid for member in self.members}
        unreadable = set()
        for parent in self.members:  # which grows, so that grandchildren are found in the same pass
            for pid in parent.process.children():
                if pid in self._unreadable:
                    unreadable.add(pid)
                elif pid not in known and self._has_room(collector):
                    try:
                        self.members.append(Member(LiveProcess(pid), self._options, parent))
                    except AttachError as error:
                        unreadable.add(pid)
                        if "permission" in error.message:
                            collector.note(f"A subprocess is left out. {error.message}")
        self._unreadable = unreadable

    def _is_between_programs(self, member: Member, now_ns: int) -> bool:
        found_ns = self._found_ns.setdefault(member, now_ns)
        is_new = member is not self.root and now_ns - found_ns < _LONGEST_EXEC_NS
        return is_new and not _handles_signals(member.process.pid)

    def _has_room(self, collector: Collector) -> bool:
        if len(self.members) >= MAX_PROCESSES and not self._is_full:
            self._is_full = True
            collector.note(f"Only {MAX_PROCESSES} processes are followed at a time; others are left out.")
        return len(self.members) < MAX_PROCESSES

    def _hint(self, collector: Collector) -> bool:
        for pid in self.root.process.children()[:_MAX_HINT_CHILDREN]:
            try:
                with LiveProcess(pid) as child:
                    if _handles_signals(pid) and has_ruby(child):
                        collector.note(
                            f"Process {self.root.process.pid} has Ruby children, such as {pid}. "
                            "Add -s/--subprocesses to sample them too."
                        )
                        return True
            except (AttachError, TargetGone):
                continue
        return False
