"""A running process."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from functools import cached_property

from rbsample.errors import AttachError
from rbsample.target import permissions, procfs
from rbsample.target.base import Target
from rbsample.target.children import children_of
from rbsample.target.elf import records as elf
from rbsample.target.elf.binary import Binary, find_binaries
from rbsample.target.elf.file import MAX_FILE_SIZE, try_elf_file
from rbsample.target.files import FoundFile, TargetFiles, open_regular
from rbsample.target.live_memory import LiveMemory
from rbsample.target.liveness import Liveness
from rbsample.target.maps import Mapping, parse_maps, split_deleted
from rbsample.target.memory import Span, TargetGone
from rbsample.target.pages import populated_spans
from rbsample.target.permissions import CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, Credentials


class LiveProcess(Target):
    """Stays valid across exec. Once the process has exited, its lists are empty."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.memory = LiveMemory(pid)
        self._folder = f"/proc/{pid}"
        status = procfs.status(self._folder)
        stat, credentials = procfs.stat(pid), Credentials.of(self._folder)
        if not status or stat is None or credentials is None:
            raise _not_found(pid)
        _require_process(pid, stat, int(status["Tgid"][0]))
        _require_permission(pid)
        self.parent_pid = stat.parent_pid
        self._credentials = credentials
        self._shares_pid_namespace = len(status.get("NSpid", ())) <= 1
        self._host_tids: dict[int, int] = {}
        self._files: tuple[object, TargetFiles] | None = None
        self._liveness = Liveness(pid, stat.start_time)
        self.is_alive = self._liveness.is_alive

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
        text = procfs.read(f"{self._folder}/cmdline").rstrip(b"\0 ")  # a changed title is padded
        return [os.fsdecode(word) for word in text.split(b"\0")] if text else []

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
        self._liveness.close()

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


def _not_found(pid: int) -> AttachError:
    if pid > 0 and _exists(pid):
        return AttachError(
            f"No permission to read process {pid}: /proc hides other users' processes (hidepid).",
            "Run rbsample with sudo, or as the process's user.",
        )
    return AttachError(
        f"There is no process {pid}.",
        "Find the pid with `pgrep -a ruby`. A process in a container has another pid outside it.",
    )


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (OSError, OverflowError):
        return False
    return not os.path.exists(f"/proc/{pid}")


def _require_process(pid: int, stat: procfs.Stat, group: int) -> None:
    if group != pid:
        raise AttachError(
            f"{pid} is a thread of process {group}.", f"Use -p {group}: all its threads are read."
        )
    if stat.is_kernel_thread:
        raise AttachError(f"Process {pid} is a kernel thread, not a Ruby.")
    if stat.has_exited:
        raise AttachError(
            f"Process {pid} is a zombie: it has exited, and its memory is gone.",
            f"It stays listed until its parent, process {stat.parent_pid}, waits for it.",
        )


def _require_permission(pid: int) -> None:
    if _can_read(pid, 0):
        return
    own = ctypes.c_char()
    seen = permissions.observe(pid, call_is_blocked=not _can_read(os.getpid(), ctypes.addressof(own)))
    stat = procfs.stat(pid)
    if seen is None or stat is None or not procfs.read(f"/proc/{pid}/statm").strip(b"0 \n"):
        raise AttachError(f"Process {pid} has just exited.")
    raise permissions.explain_refusal(pid, seen)


def _can_read(pid: int, address: int) -> bool:
    """The kernel checks our rights before the address, so any address will do."""
    try:
        LiveMemory(pid).try_read(address, 1)
    except TargetGone:
        return False
    return True
