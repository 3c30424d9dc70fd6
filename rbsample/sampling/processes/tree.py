"""Whom to sample: a process or those that a finder brings and, if asked, all that descend from them."""

import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count

from rbsample.errors import AttachError
from rbsample.privacy.command_line import shown_command
from rbsample.profile.model import Process
from rbsample.ruby.attach.discovery import has_ruby, is_fork_of
from rbsample.ruby.vm import Vm
from rbsample.sampling.host.finder import LOOK_SECONDS, MAX_PROCESSES, Finder
from rbsample.sampling.host.identity import Identity, identify
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.processes import witness
from rbsample.sampling.processes.attaching import Attacher
from rbsample.target.memory import TargetGone
from rbsample.target.proc import procfs
from rbsample.target.proc.children import children_of, newest_pid, parent_of
from rbsample.target.process import LiveProcess

NEVER = 1 << 62  # a time to which others can still be added

_SPARE_DESCRIPTORS = 128  # each process takes one, and the rest of the program needs some
_WAITING_NS = 10_000_000  # between updates while a process may yet become a Ruby
_FORKING_NS = 500_000  # and while a fork is about to
_RELIST_NS = 1_000_000_000  # an orphan can become our child with no pid being handed out
_FIRST_HINT_NS = 300_000_000
_MAX_HINT_CHILDREN = 8
_MAX_NEW_PIDS = 64
_LONGEST_FORK_NS = 20_000_000
_LONGEST_EXEC_NS = 1_000_000_000
_MAX_COMMAND_LENGTH = 500
_STANDARD_SIGNALS = (1 << 31) - 1  # libc has handlers of its own for some others
_CLOCK_TICK_SECONDS = 0.02


def _handles_signals(pid: int) -> bool:
    """Ruby does, but not the copy of it that `spawn` makes, which would repeat its parent's stack."""
    status = procfs.status(f"/proc/{pid}")
    caught, blocked = (int(status.get(field, ["0"])[0], 16) for field in ("SigCgt", "SigBlk"))
    return bool(caught & ~blocked & _STANDARD_SIGNALS)


def _name_of(pid: int) -> bytes:
    return procfs.read(f"/proc/{pid}/comm") or str(pid).encode()


class TrackedProcess:
    """One process through its life: not yet Ruby, Ruby, another program, gone."""

    def __init__(
        self, process: LiveProcess, attacher: Attacher, found_ns: int, options: SamplerOptions
    ) -> None:
        self.process = process
        self.attacher = attacher
        self.found_ns = found_ns
        self._options = options
        self._identity: Identity | None = None
        self.refusal: AttachError | None = None  # why it is no longer sampled, though it runs on
        self.is_match = False  # the finder will bring it again if it becomes another Ruby
        self.vm: Vm | None = None
        self.key = 0  # of Profile.processes; each Ruby that it runs has its own
        self.attached_ns = 0
        self.is_ruby_fork = False  # and not a copy that is on its way to exec

    def description(self) -> Process:
        """Servers change their title and their user as they go."""
        process, version = self.process, self.vm.findings.version if self.vm else ""
        command = shown_command(process.command_line(), self._options.show_secrets)[:_MAX_COMMAND_LENGTH]
        described = Process(process.pid, process.parent_pid, command, version, process.uid, process.gid)
        if not self._options.names_services:
            return described
        self._identity = it = identify(process, self._identity)
        return described._replace(
            service=self._options.service or it.service, container=it.container, pod=it.pod
        )


class ProcessTree:
    """Times count from the start of sampling."""

    def __init__(
        self,
        root: LiveProcess | None,
        options: SamplerOptions,
        note: Callable[[str], None],
        on_attach: Callable[[TrackedProcess, Vm], None],
        on_detach: Callable[[TrackedProcess], None],
    ) -> None:
        """`root` is None if a command has ended already and only its daemons are left, or with a finder."""
        self.finder: Finder | None = None
        self.due_ns = 0
        self.has_seen_ruby = False
        self.last_birth_ns = -NEVER
        self.missed = 0  # forks that had ended when they were found, or before they could be read
        self._options = options
        self._note = note
        self._on_attach, self._on_detach = on_attach, on_detach
        self._keys = count(1)
        self.root = self._track(root, None, 0) if root else None
        self.members = [self.root] if self.root else []
        self._left_out: set[int] = set()
        self._born_at = time.monotonic() - (root.age_seconds if root else _LONGEST_EXEC_NS / 1e9)
        self._list_at_ns = self._look_at_ns = 0
        self._newest_pids = (0, 0)  # at the last two looks
        self._hint_at_ns = NEVER if options.subprocesses or not root else _FIRST_HINT_NS
        self._is_full = False
        self._awaits_orphans = False
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // (2 if options.native else 1)
        self._room = min(max(descriptors - _SPARE_DESCRIPTORS, descriptors // 4), MAX_PROCESSES)

    @property
    def is_over(self) -> bool:
        if self._options.await_ruby and not self._options.follow_daemons:
            return self.root not in self.members
        if self.finder and self.finder.selector.searches:
            return False
        return not self.members and not self._awaits_orphans

    def attached(self) -> Iterator[TrackedProcess]:
        return (member for member in self.members if member.vm)

    def adopt(self, member: TrackedProcess, vm: Vm, now_ns: int) -> None:
        member.vm, member.key, member.attached_ns = vm, next(self._keys), now_ns
        self.has_seen_ruby = True
        self._on_attach(member, vm)

    def detach(self, key: int) -> None:
        """It may become another Ruby."""
        for member in self.members:
            if member.vm and member.key == key:
                self._on_detach(member)
                member.vm, member.attacher = None, self._attacher(member.process, None)
                self.due_ns = 0

    def update(self, now_ns: int, may_have_births: bool) -> None:
        """Notices exits, births and processes that have become Ruby. Due again at `due_ns`."""
        ended = [it for it in self.members if (it.is_match and not it.vm) or not it.process.is_alive()]
        for member in ended:
            self.missed += member.is_ruby_fork and not member.key
            self.detach(member.key)
            member.process.close()
            self.members.remove(member)
            if self._options.subprocesses:  # its parent lists it until it has waited for it
                self._left_out.add(member.process.pid)
            if member.is_match and not self._options.native:  # C stacks may have yet to be unwound
                member.process.close_files()
            if self.finder:
                self.finder.release(member.process.pid, member.refusal)
        if self.finder:
            self._add_found(self.finder, now_ns)
        if self._options.subprocesses:
            self._look_for_children(now_ns, may_have_births, must_list=bool(ended) or self._awaits_orphans)
        if now_ns >= self._hint_at_ns:
            self._hint_at_ns = NEVER if self._hint() else 2 * now_ns
        self.due_ns = min(self._look_at_ns if self._options.subprocesses else NEVER, self._hint_at_ns)
        if self.finder:
            self.due_ns = min(self.due_ns, now_ns + round(LOOK_SECONDS * 1e9))
        for member in self.members:
            if member.vm is None:
                self._try_attach(member, now_ns)

    def shed(self) -> None:
        """Leaves out a match that has most of all the threads, so that the others can be sampled."""
        counts = {member: len(member.process.task_ids()) for member in self.attached()}
        largest = max(counts, key=counts.__getitem__, default=None)
        if largest and largest.is_match and counts[largest] > sum(counts.values()) - counts[largest] > 0:
            largest.refusal = AttachError(
                f"Process {largest.process.pid} has {counts[largest]:,} threads, "
                "which cost more than --max-cpu allows."
            )
            self.detach(largest.key)

    def close(self) -> None:
        for member in self.members:
            member.process.close()

    def _add_found(self, finder: Finder, now_ns: int) -> None:
        while finder.notes:
            self._note(finder.notes.popleft())
        while finder.found:
            process, vm, is_match = finder.found.popleft()
            if any(it.process.pid == process.pid for it in self.members) or not self._has_room():
                process.close()
                continue
            self.members.append(member := self._track(process, None, now_ns))
            member.is_match = is_match
            if vm:
                self.adopt(member, vm, now_ns)

    def _look_for_children(self, now_ns: int, may_have_births: bool, must_list: bool) -> None:
        must_list |= now_ns >= self._list_at_ns
        if not (must_list or may_have_births or now_ns >= self._look_at_ns):
            return
        has_found = False
        if self._may_have_new_children() or must_list:
            has_found, self._list_at_ns = self._add_children(now_ns), now_ns + _RELIST_NS
        # A child has its pid a moment before it shows, so a fruitless look is soon repeated.
        is_fruitless = not has_found and (may_have_births or self._awaits_orphans)
        self._look_at_ns = now_ns + self._relist_soon_ns(now_ns) if is_fruitless else self._list_at_ns

    def _may_have_new_children(self) -> bool:
        """Asking about each new pid is far cheaper than listing the children of every thread."""
        since, newest = self._newest_pids[0], newest_pid()
        self._newest_pids = self._newest_pids[1], newest
        if not (since and 0 <= newest - since <= _MAX_NEW_PIDS):
            return True
        known = {os.getpid(), *(member.process.pid for member in self.members)}
        return any(parent_of(pid) in known for pid in range(since + 1, newest + 1) if pid not in known)

    def _relist_soon_ns(self, now_ns: int) -> int:
        return _FORKING_NS if now_ns - self.last_birth_ns < _RELIST_NS else 2 * _WAITING_NS

    def _attacher(self, process: LiveProcess, relative: Vm | None) -> Attacher:
        return Attacher(process, self._options.force_version, self._note, relative)

    def _track(self, process: LiveProcess, relative: Vm | None, now_ns: int) -> TrackedProcess:
        return TrackedProcess(process, self._attacher(process, relative), now_ns, self._options)

    def _try_attach(self, member: TrackedProcess, now_ns: int) -> None:
        attacher, age_ns, is_fork = member.attacher, now_ns - member.found_ns, False
        if attacher.relative and age_ns < _LONGEST_FORK_NS:
            with suppress(TargetGone):
                is_fork = is_fork_of(member.process, attacher.relative)
        if member is self.root or age_ns >= _LONGEST_EXEC_NS or _handles_signals(member.process.pid):
            member.is_ruby_fork, was_refused = is_fork, attacher.is_refused
            if vm := attacher.attempt():
                self.adopt(member, vm, now_ns)
                return
            if attacher.refusal and attacher.is_refused and not was_refused:
                self._note(attacher.refusal.message)
        self.due_ns = min(self.due_ns, now_ns + (_FORKING_NS if is_fork else _WAITING_NS))

    def _add_children(self, now_ns: int) -> bool:
        """Returns whether there were any."""
        known = {member.process.pid for member in self.members}
        left_out, self._left_out = self._left_out, set()
        count_before = len(self.members)

        def add(pid: int, relative: Vm | None) -> None:
            if pid in known:
                return
            known.add(pid)
            process = None if pid in left_out or not self._has_room() else self._open(pid, relative)
            if process:
                self.members.append(self._track(process, relative, now_ns))
                self.last_birth_ns = now_ns
            elif pid in left_out or len(self.members) < self._room:
                self._left_out.add(pid)

        orphans = list(self._orphans(known))
        for pid in orphans:
            add(pid, next((member.vm for member in self.attached()), None))
        # A daemon forks twice. One that is exiting can't be opened, and has yet to leave us its own child.
        self._awaits_orphans = bool(orphans) and not self.members
        for parent in self.members:  # which grows, so that grandchildren are found in the same pass
            for pid in parent.process.children():
                add(pid, parent.vm or parent.attacher.relative)
        return len(self.members) > count_before

    def _orphans(self, known: set[int]) -> Iterator[int]:
        """A command's descendants become our children when their parents exit. So are our own helpers."""
        for pid in children_of(os.getpid()) if self._options.await_ruby else ():
            if pid not in known and self._descends_from_command(pid):
                yield pid

    def _descends_from_command(self, pid: int) -> bool:
        try:
            with LiveProcess(pid) as child, LiveProcess(os.getpid()) as us:
                if child.command_line()[-1:] == [witness.NAME]:
                    return False
                # A shell that ran us with `exec` may have left us older children.
                return child.executable_path != us.executable_path and child.age_seconds <= self._age()
        except AttachError:
            return True

    def _age(self) -> float:
        """Of the command, with a moment to spare."""
        return time.monotonic() - self._born_at + _CLOCK_TICK_SECONDS

    def _open(self, pid: int, relative: Vm | None) -> LiveProcess | None:
        try:
            return LiveProcess(pid)
        except AttachError as error:
            if "permission" in error.message or "open files" in error.message:
                self._note(f"A subprocess is left out. {error.message}")
            elif relative and _name_of(pid) == _name_of(relative.target.pid):  # a zombie keeps its name
                self.missed += 1
            return None

    def _has_room(self) -> bool:
        if len(self.members) >= self._room and not self._is_full:
            self._is_full = True
            advice = " Raise `ulimit -n` to follow more." if self._room < MAX_PROCESSES else ""
            self._note(f"Only {self._room} processes are followed at a time; others are left out.{advice}")
        return len(self.members) < self._room

    def _hint(self) -> bool:
        for pid in self.root.process.children()[:_MAX_HINT_CHILDREN] if self.root else ():
            with suppress(AttachError, TargetGone), LiveProcess(pid) as child:
                if _handles_signals(pid) and has_ruby(child):
                    self._note(
                        f"Process {child.parent_pid} has Ruby children, such as {pid}. "
                        "Add -s/--subprocesses to sample them too."
                    )
                    return True
        return False
