"""Why the kernel won't let us read a process, and the cure."""

import os
from typing import NamedTuple

from rbsample.errors import AttachError
from rbsample.target.proc import procfs

CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE = 1 << 1, 1 << 2, 1 << 19

_GRANT_CAPABILITY = (
    "In Docker add --cap-add=SYS_PTRACE; in Kubernetes add SYS_PTRACE to securityContext.capabilities.add."
)


class Credentials(NamedTuple):
    """Not from psutil, which lacks most of these, and believes a process that names itself "Uid: 0 0 0"."""

    uids: tuple[int, ...]  # real, effective, saved, file system
    gids: tuple[int, ...]
    groups: tuple[int, ...]
    effective_capabilities: int
    permitted_capabilities: int
    user_namespace: str  # "" if we may not see it

    @classmethod
    def of(cls, folder: str) -> "Credentials | None":
        status = procfs.status(folder)
        if not status:
            return None
        return cls(
            tuple(map(int, status["Uid"])),
            tuple(map(int, status["Gid"])),
            tuple(map(int, status.get("Groups", ()))),
            int(status["CapEff"][0], 16),
            int(status["CapPrm"][0], 16),
            procfs.read_link(f"{folder}/ns/user"),
        )


class Circumstances(NamedTuple):
    """What the kernel weighs, as far as we can see it."""

    ours: Credentials
    theirs: Credentials
    call_is_blocked: bool  # we can't even read ourselves
    is_dumpable: bool
    yama_scope: int


def observe(pid: int, call_is_blocked: bool) -> Circumstances | None:
    ours, theirs = Credentials.of("/proc/self"), Credentials.of(f"/proc/{pid}")
    try:
        owner = os.stat(f"/proc/{pid}/status").st_uid  # root, if the process is not dumpable
    except OSError:
        return None
    if ours is None or theirs is None:
        return None
    scope = int(procfs.read("/proc/sys/kernel/yama/ptrace_scope") or 0)
    return Circumstances(ours, theirs, call_is_blocked, owner == theirs.uids[1], scope)


def explain_refusal(pid: int, seen: Circumstances) -> AttachError:
    cause, cure = _diagnose(seen)
    return AttachError(f"No permission to read process {pid}: {cause}.", cure)


def _diagnose(seen: Circumstances) -> tuple[str, str]:
    if seen.call_is_blocked:
        return (
            "process_vm_readv is blocked here, by a seccomp filter or a sandbox",
            f"Allow that system call; default profiles do with CAP_SYS_PTRACE. {_GRANT_CAPABILITY}",
        )
    if seen.yama_scope >= 3:
        return (
            "Yama forbids it to everyone (kernel.yama.ptrace_scope is 3)",
            "Lower that setting in /etc/sysctl.d and reboot: it can't be lowered while the system runs.",
        )
    if seen.ours.effective_capabilities & CAP_SYS_PTRACE:
        return (
            "rbsample has CAP_SYS_PTRACE, so a security module or a user namespace is in the way",
            "Look for an AppArmor or SELinux denial in the kernel's log, or run as root on the host.",
        )
    cause, alternative = _obstacle(seen)
    if seen.ours.uids[1] == 0:
        return f"{cause}, and root lacks CAP_SYS_PTRACE here, as is usual in a container", _GRANT_CAPABILITY
    return cause, f"Run rbsample with sudo{alternative}."


def _obstacle(seen: Circumstances) -> tuple[str, str]:
    """What stops a reader without CAP_SYS_PTRACE, and any way round it but sudo."""
    uid, gid = seen.ours.uids[0], seen.ours.gids[0]
    if others := [other for other in seen.theirs.uids[:3] if other != uid]:
        return f"it runs as uid {others[0]} and rbsample as uid {uid}", ", or as that user"
    if others := [other for other in seen.theirs.gids[:3] if other != gid]:
        return f"it runs as gid {others[0]} and rbsample as gid {gid}", ", or with that group"
    if seen.theirs.permitted_capabilities & ~seen.ours.permitted_capabilities:
        return "it has capabilities that rbsample has not", ""
    if not seen.is_dumpable:
        return "it is not dumpable, as happens when a process changes its user or calls prctl", ""
    if seen.yama_scope == 1:
        return (
            "Yama lets a process read only its descendants (kernel.yama.ptrace_scope is 1)",
            ", start the program with `rbsample record -- COMMAND`, "
            "or run `sudo sysctl kernel.yama.ptrace_scope=0`",
        )
    if seen.yama_scope == 2:
        return "Yama demands CAP_SYS_PTRACE (kernel.yama.ptrace_scope is 2)", ""
    return "it is not dumpable, or a security module such as AppArmor or SELinux forbids it", ""
