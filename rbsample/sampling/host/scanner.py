"""Keeps track of which of a machine's processes are Rubies, at a cost that hardly grows with the others."""

import os
import re
import time
from collections import OrderedDict
from itertools import islice

from rbsample.target.elf.file import MAX_FILE_SIZE, try_elf_file
from rbsample.target.files import open_regular
from rbsample.target.proc import procfs
from rbsample.target.proc.children import newest_pid
from rbsample.target.proc.shunned import is_shunned
from rbsample.target.process import require_procfs

_RUBY = re.compile(r"(?:mini)?ruby[\d.]*(?: \(deleted\))?")
_SHELL = re.compile(r"(?:ba|da|a|z|k)?sh|busybox")
# All that shows of a process that we may not read.
_RUBY_TITLE = re.compile(
    rb"(?:\S*/)?(?:ruby[\d.]*|bundle|rails|rake|irb|rspec|puma|unicorn(?:_rails)?|pitchfork|sidekiq|falcon"
    rb"|resque-[\d.]+|solid-queue-\S+|delayed_job\S*|good_job|karafka|shoryuken|Passenger RubyApp)"
    rb"(?:[ :\0]|$)"
)
_YOUNG_SECONDS = 3  # for so long, a program may still be loading libruby
_RELIST_SECONDS = 10  # to forget those that have ended, even if none has begun
_SHELLS_PER_SCAN, _OTHERS_PER_SCAN = 40, 10
_MAX_PROGRAMS = 2000


class Scanner:
    """An exec gives no sign. So old processes are looked at again in turn, and shells far more often."""

    def __init__(self) -> None:
        require_procfs()
        self._rubies: set[int] = set()
        self._listed: set[int] = set()
        self._young: dict[int, float] = {}  # until when
        self._shells: OrderedDict[int, str | None] = OrderedDict()  # with their programs
        self._others: OrderedDict[int, str | None] = OrderedDict()
        self._embeds_ruby: dict[tuple[int, int, int], bool] = {}
        self._newest_pids = (-1, -1)  # at the last two scans: a process has its pid before it is listed
        self._list_at = 0.0

    def scan(self) -> set[int]:
        """Those that run Ruby, or that seem to and may not be read. Some may have ended."""
        now, newest = time.monotonic(), newest_pid()
        for pid, until in list(self._young.items()):
            self._classify(pid, until if now < until else 0)
        for queue, turns in ((self._shells, _SHELLS_PER_SCAN), (self._others, _OTHERS_PER_SCAN)):
            for pid, program in list(islice(queue.items(), turns)):
                queue.move_to_end(pid)
                if _program_of(pid) != program:
                    self._classify(pid, now + _YOUNG_SECONDS)
        if self._newest_pids != (newest, newest) or now >= self._list_at:
            self._list(now)
        self._newest_pids = self._newest_pids[1], newest
        return self._rubies

    def doubt(self, pid: int) -> None:
        """It has ended, or become another program."""
        self._forget(pid)
        self._listed.discard(pid)
        self._list_at = 0

    def _list(self, now: float) -> None:
        listed = set(map(int, filter(str.isdecimal, os.listdir("/proc"))))
        for pid in self._listed - listed:
            self._forget(pid)
        for pid in listed - self._listed:
            self._classify(pid, now + _YOUNG_SECONDS if self._listed else 0)
        self._listed, self._list_at = listed, now + _RELIST_SECONDS

    def _forget(self, pid: int) -> None:
        self._rubies.discard(pid)
        for table in (self._young, self._shells, self._others):
            table.pop(pid, None)

    def _classify(self, pid: int, young_until: float) -> None:
        self._forget(pid)
        if is_shunned(pid):
            return
        program = _program_of(pid)
        if self._runs_ruby(pid, program):
            self._rubies.add(pid)
        elif young_until:
            self._young[pid] = young_until
        else:
            is_shell = program and _SHELL.fullmatch(os.path.basename(program))
            (self._shells if is_shell else self._others)[pid] = program

    def _runs_ruby(self, pid: int, program: str | None) -> bool:
        if program is None:
            return bool(_RUBY_TITLE.match(procfs.read(f"/proc/{pid}/cmdline")))
        if not program:
            return False
        if _RUBY.fullmatch(os.path.basename(program)):
            return True
        return b"/libruby" in procfs.read(f"/proc/{pid}/maps") or self._has_static_ruby(f"/proc/{pid}/exe")

    def _has_static_ruby(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        if (key := (status.st_dev, status.st_ino, status.st_mtime_ns)) not in self._embeds_ruby:
            if len(self._embeds_ruby) >= _MAX_PROGRAMS:
                self._embeds_ruby.clear()
            self._embeds_ruby[key] = b"\0ruby_version\0" in _exported_names(path)
        return self._embeds_ruby[key]


def _program_of(pid: int) -> str | None:
    """Empty for a kernel thread or one that has ended, and None if we may not know."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except PermissionError:
        return None
    except OSError:
        return ""


def _exported_names(path: str) -> bytes:
    if (file := open_regular(path, MAX_FILE_SIZE)) is None:
        return b""
    with file:
        parsed = try_elf_file(file)
        names = parsed.section(b".dynstr") if parsed else None
        return (parsed.read(names.offset, names.size) if parsed and names else None) or b""
