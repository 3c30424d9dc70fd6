"""A running process.

psutil gives its state, parent, start time and command line. Each direct read of /proc says why it is one.
"""

import ctypes
import os
import select
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import psutil

from rbsample.errors import AttachError
from rbsample.target.base import Target
from rbsample.target.elf import records as elf
from rbsample.target.elf.binary import Binary, find_binaries
from rbsample.target.elf.file import MAX_FILE_SIZE, try_elf_file
from rbsample.target.files import FoundFile, TargetFiles, open_regular
from rbsample.target.live_memory import LiveMemory
from rbsample.target.memory import Span, TargetGone
from rbsample.target.proc import exits, permissions, procfs
from rbsample.target.proc.children import children_of
from rbsample.target.proc.maps import Mapping, parse_maps, populated_spans, split_deleted
from rbsample.target.proc.permissions import CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, Credentials
from rbsample.target.proc.shunned import is_shunned

_SYS_PIDFD_OPEN = 434  # on every processor; some builds of Python lack os.pidfd_open
_KTHREADD = 2
_EXITED = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)

_libc = ctypes.PyDLL(None)  # keeps the GIL, unlike select.poll


class LiveProcess(Target):
    """Stays valid across exec. Once the process has exited, its lists are empty."""

    def __init__(self, pid: int) -> None:
        require_procfs()
        if is_shunned(pid):
            raise AttachError(f"Process {pid} is left out, since reading it has blocked.")
        self.pid = pid
        self.memory = LiveMemory(pid)
        self._folder = f"/proc/{pid}"
        try:
            self._process = process = psutil.Process(pid)
            self.parent_pid, state = process.ppid(), process.status()
        except (psutil.Error, ValueError):
            raise _not_found(pid) from None
        except OSError as error:
            raise AttachError(f"Can't read process {pid}: {error.strerror}.") from None
        status, credentials = procfs.status(self._folder), Credentials.of(self._folder)
        if not status or credentials is None:
            raise _not_found(pid)
        _require_process(pid, int(status["Tgid"][0]), state, self.parent_pid)
        _require_permission(pid, self.parent_pid)
        self._credentials = credentials
        self._shares_pid_namespace = len(status.get("NSpid", ())) <= 1
        self._host_tids: dict[int, int] = {}
        self._files: tuple[object, TargetFiles] | None = None
        self.pidfd: int | None = None
        self._open_pidfd()

    def is_alive(self) -> bool:
        """False once it has exited, even if another process has its pid. A tick can afford the pidfd."""
        if self.pidfd is not None and (ready := _libc.poll(self._pollfd, 1, 0)) >= 0:
            return not ready
        return self._state() not in _EXITED

    def exit_code(self) -> int | None:
        """Negative for a signal, and None if it runs or can't be learned. Ask as soon as it has gone."""
        return exits.exit_code(self.pid, self.pidfd)

    @property
    def is_stopped(self) -> bool:
        return self._state() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

    @property
    def age_seconds(self) -> float:
        """psutil's start time is off by up to a second, as its boot time is, so that is taken out again."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self._start_time_since_boot

    @property
    def uid(self) -> int:
        return self._current_credentials().uids[1]

    @property
    def gid(self) -> int:
        return self._current_credentials().gids[1]

    @property
    def machine(self) -> str:
        header = self._executable_header()
        return header.machine if header else os.uname().machine

    @property
    def word_size(self) -> int:
        header = self._executable_header()
        return header.word_size if header else 8

    @property
    def executable_path(self) -> str:
        """psutil would keep its first answer across exec, or guess one from the command line."""
        return split_deleted(procfs.read_link(f"{self._folder}/exe"))[0]

    @property
    def files(self) -> TargetFiles:
        """Its view of the file system, with its rights: as they are now, or were when last asked for."""
        credentials = self._current_credentials()
        root, directory, namespace = (
            procfs.read_link(f"{self._folder}/{link}") for link in ("root", "cwd", "ns/mnt")
        )
        view = (credentials, root, directory, namespace)
        is_alive = self.is_alive()
        if self._files is None or (is_alive and root and namespace and self._files[0] != view):
            # Capabilities within a user namespace of its own give it no power over our files.
            reads_all = credentials.user_namespace == procfs.read_link("/proc/self/ns/user") and bool(
                credentials.effective_capabilities & (CAP_DAC_OVERRIDE | CAP_DAC_READ_SEARCH)
            )
            files = TargetFiles(
                f"{self._folder}/root" if is_alive else "",
                credentials.uids[3],
                credentials.gids[3],
                credentials.groups,
                reads_all=reads_all,
                working_directory=_within(root, directory) or None,
                mount_namespace=f"{self._folder}/ns/mnt",
            )
            self._files = view, files
        return self._files[1]

    def mappings(self) -> list[Mapping]:
        text = procfs.read(f"{self._folder}/maps")
        return parse_maps(text) if self.is_alive() else []

    def binaries(self) -> list[Binary]:
        mappings = self.mappings()
        heads = [
            mapping
            for mapping in mappings
            if mapping.offset == 0
            and (mapping.inode or mapping.path == "[vdso]")
            and mapping.permissions[3] == "p"
        ]
        path = self.executable_path
        executable = next((head.start for head in heads if head.path == path), 0)
        return list(find_binaries(self.memory, mappings, heads, executable, self))

    def command_line(self) -> list[str]:
        try:
            words = self._process.cmdline()
        except (psutil.Error, OSError):
            return []
        while words and not words[-1]:  # a changed title is padded
            words.pop()
        return words

    def children(self) -> list[int]:
        found = children_of(self.pid)
        return found if self.is_alive() else []

    def task_ids(self) -> list[int]:
        return procfs.task_ids(self.pid)

    def host_tid(self, tid: int) -> int | None:
        if self._shares_pid_namespace:
            return tid if os.path.exists(f"{self._folder}/task/{tid}") else None
        task = self._host_tids.get(tid)
        if task is None or self._inner_tid(task) != tid:
            known = {host: inner for inner, host in self._host_tids.items() if host != task}
            pairs = ((known.get(host) or self._inner_tid(host), host) for host in self.task_ids())
            self._host_tids = {inner: host for inner, host in pairs if inner}
        return self._host_tids.get(tid)

    def populated(self, mapping: Mapping) -> Iterator[Span]:
        return populated_spans(self.pid, mapping.start, mapping.end)

    def close(self) -> None:
        """`files` stays usable for whoever holds it."""
        if self.pidfd is not None:
            descriptor, self.pidfd = self.pidfd, None
            os.close(descriptor)

    def close_files(self) -> None:
        """For all who hold `files`. They keep the file systems of a container that has ended mounted."""
        for files in (self._files and self._files[1], vars(self).get("_our_files")):
            if files:
                files.close()

    def open_mapped(self, binary: Binary) -> FoundFile | None:
        head = binary.mappings[0]
        if not head.inode:
            return None
        for found in self._candidate_files(binary):
            parsed = try_elf_file(found.file)
            if parsed and parsed.build_id == binary.build_id:
                # Overlay file systems and btrfs give stat another device, or inode, than the maps have.
                status = os.fstat(found.file.fileno())
                if binary.build_id or status.st_ino == head.inode:
                    return found
            found.file.close()
        return None

    def debug_roots(self) -> Sequence[TargetFiles]:
        return self.files, self._our_files

    def _open_pidfd(self) -> None:
        """It names one process for good. Linux has it since 5.3."""
        descriptor = _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, self.pid, 0)))
        if descriptor >= 0:
            self.pidfd = descriptor
            self._pollfd = ctypes.create_string_buffer(struct.pack("ihh", descriptor, select.POLLIN, 0))
            if self._state() in _EXITED:  # so the descriptor may name a successor
                self.close()

    def _state(self) -> str:
        """psutil tells it from a successor by its start time."""
        try:
            return self._process.status() if self._process.is_running() else psutil.STATUS_DEAD
        except (psutil.Error, OSError):
            return psutil.STATUS_DEAD

    def _candidate_files(self, binary: Binary) -> Iterator[FoundFile]:
        head = binary.mappings[0]
        links = [f"{self._folder}/map_files/{head.start:x}-{head.end:x}"]  # needs CAP_SYS_ADMIN
        if binary.is_executable:
            links.append(f"{self._folder}/exe")
        for link in links:
            if file := open_regular(link, MAX_FILE_SIZE):
                yield FoundFile(file, link)
        path = _within(procfs.read_link(f"{self._folder}/root"), head.path)
        if not head.deleted and (file := self.files.open(path, MAX_FILE_SIZE)):
            yield FoundFile(file, f"its path under {self._folder}/root")

    @cached_property
    def _start_time_since_boot(self) -> float:
        try:
            return self._process.create_time() - psutil.boot_time()
        except (psutil.Error, OSError):
            return 0

    @cached_property
    def _our_files(self) -> TargetFiles:
        return TargetFiles("/", self.uid, self.gid, self._credentials.groups)

    def _current_credentials(self) -> Credentials:
        """Servers change their user after they start."""
        credentials = Credentials.of(self._folder)
        if credentials and self.is_alive():
            self._credentials = credentials
        return self._credentials

    def _executable_header(self) -> elf.Header | None:
        file = open_regular(f"{self._folder}/exe", MAX_FILE_SIZE)
        if file is None:
            return None
        with file:
            parsed = try_elf_file(file)
            return parsed.header if parsed else None

    def _inner_tid(self, task: int) -> int:
        return int(procfs.status(f"{self._folder}/task/{task}").get("NSpid", ["0"])[-1])


def _within(root: str, path: str) -> str:
    """The kernel gives us the paths of a process in a chroot with that root in front."""
    return path[len(root) :] or "/" if root not in ("", "/") and f"{path}/".startswith(f"{root}/") else path


def require_procfs() -> None:
    if not os.path.exists("/proc/self/stat"):
        raise AttachError(
            "/proc is not mounted, or is that of another pid namespace. rbsample finds processes there.",
            "Mount it with `mount -t proc proc /proc`, or run rbsample outside this chroot or sandbox.",
        )


def _not_found(pid: int) -> AttachError:
    if pid > 0 and _is_hidden(pid):
        return AttachError(
            f"No permission to read process {pid}: /proc hides other users' processes (hidepid).",
            "Run rbsample with sudo, or as the process's user.",
        )
    return AttachError(
        f"There is no process {pid}.",
        "Find the pid with `rbsample ps`. A process in a container has another pid outside it.",
    )


def _is_hidden(pid: int) -> bool:
    """hidepid=2 hides a process's folder, and hidepid=1 forbids entering it.

    psutil.pid_exists would send it a null signal.
    """
    try:
        os.stat(f"/proc/{pid}/stat")
    except (FileNotFoundError, PermissionError):
        with suppress(OSError, OverflowError):
            os.getpgid(pid)
            return True
    except OSError:
        pass
    return False


def _require_process(pid: int, group: int, state: str, parent_pid: int) -> None:
    if group != pid:
        raise AttachError(
            f"{pid} is a thread of process {group}.", f"Use -p {group}: all its threads are read."
        )
    if state in _EXITED:
        raise AttachError(
            f"Process {pid} is a zombie: it has exited, and its memory is gone.",
            f"It stays listed until its parent, process {parent_pid}, waits for it.",
        )


def _require_permission(pid: int, parent_pid: int) -> None:
    if _can_read(pid, 0):
        return
    own = ctypes.c_char()
    seen = permissions.observe(pid, call_is_blocked=not _can_read(os.getpid(), ctypes.addressof(own)))
    if seen and _has_memory(pid):
        raise permissions.explain_refusal(pid, seen)
    if seen and _KTHREADD in (pid, parent_pid):
        raise AttachError(f"Process {pid} is a kernel thread, not a Ruby.")
    raise AttachError(f"Process {pid} has just exited.")


def _has_memory(pid: int) -> bool:
    try:
        return psutil.Process(pid).memory_info().vms > 0
    except (psutil.Error, OSError):
        return False


def _can_read(pid: int, address: int) -> bool:
    """The kernel checks our rights before the address, so any address will do."""
    try:
        LiveMemory(pid).try_read(address, 1)
    except TargetGone:
        return False
    return True
