"""The perf events that are open, as many as we are allowed and can afford."""

import errno
import os
import resource
from collections.abc import Callable, Container

from rbsample.native.capture.switch_event import SwitchEvent
from rbsample.native.capture.timer_event import TimerEvent
from rbsample.target import procfs

_MAX_SWITCH_EVENTS = 2000
_MAX_TIMER_EVENTS = 16  # their rings are locked memory, of which a user gets little
_SHARE_OF_DESCRIPTORS = 4  # an event takes two, and the rest of the program needs some
_REFUSALS = (errno.EACCES, errno.EPERM, errno.ENOSYS, errno.ENOENT, errno.ENODEV, errno.EINVAL)
_PARANOID = "/proc/sys/kernel/perf_event_paranoid"
_CAP_SYS_ADMIN = 1 << 21
_HOST_UID_MAP = [b"0", b"0", b"4294967295"]  # a capability within another user namespace does not count


class EventPool:
    """`tell` gets what the user should know."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.may_sample_kernel = False
        self.lost_records = 0
        self._tell = tell
        self._is_allowed: bool | None = None
        self._switches: dict[int, SwitchEvent] = {}  # by thread id
        self._timers: dict[int, TimerEvent] = {}  # the least recently used first
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = min(descriptors // _SHARE_OF_DESCRIPTORS - _MAX_TIMER_EVENTS, _MAX_SWITCH_EVENTS)

    def switches(self, tid: int) -> SwitchEvent | None:
        if tid not in self._switches and len(self._switches) < self._room and self._allows(tid):
            try:
                self._switches[tid] = self._switches.get(tid) or SwitchEvent(tid, self.may_sample_kernel)
            except OSError as error:
                if error.errno != errno.ESRCH:
                    self._make_room_for_timers()
        return self._switches.get(tid)

    def timer(self, tid: int) -> TimerEvent | None:
        event = self._timers.pop(tid, None)
        while event is None and self._allows(tid):
            if len(self._timers) >= _MAX_TIMER_EVENTS:
                self._close_oldest_timer()
            try:
                event = TimerEvent(tid)
            except OSError as error:
                if error.errno == errno.ESRCH:
                    break
                if not (self._close_oldest_timer() or self._make_room_for_timers()):
                    self._tell(
                        f"Some running threads lack native frames: a perf event failed ({error.strerror})."
                    )
                    break
        if event:
            self._timers[tid] = event
        return event

    def keep_only(self, tids: Container[int]) -> None:
        for events in (self._switches, self._timers):
            for tid in [tid for tid in events if tid not in tids]:
                events.pop(tid).close()

    def close(self) -> None:
        self.keep_only(())

    def _close_oldest_timer(self) -> bool:
        if not self._timers:
            return False
        self._timers.pop(next(iter(self._timers))).close()
        return True

    def _make_room_for_timers(self) -> bool:
        """Locked memory has run out, and running threads need it more. False if there is none to give up."""
        self._room = len(self._switches) // 2
        surplus = list(self._switches)[self._room :]
        for tid in surplus:
            self._switches.pop(tid).close()
        return bool(surplus)

    def _allows(self, tid: int) -> bool:
        if self._is_allowed is None:
            self._try(tid)
        return bool(self._is_allowed)

    def _try(self, tid: int) -> None:
        for may_sample_kernel in (True, False):
            try:
                self._switches[tid] = SwitchEvent(tid, may_sample_kernel)
            except OSError as error:
                if error.errno in _REFUSALS and not may_sample_kernel:
                    self._is_allowed = False
                    self._tell(_explain(error))
                continue
            self._is_allowed, self.may_sample_kernel = True, may_sample_kernel
            return


def _explain(error: OSError) -> str:
    paranoid, status = procfs.read(_PARANOID).strip(), procfs.status("/proc/self")
    is_host_user = procfs.read("/proc/self/uid_map").split() in ([], _HOST_UID_MAP)
    cause, cure = explain_refusal(
        str(error.strerror),
        paranoid=int(paranoid) if paranoid else None,
        is_root=os.geteuid() == 0,
        has_sys_admin=is_host_user and bool(int(status["CapEff"][0], 16) & _CAP_SYS_ADMIN),
        has_seccomp=status.get("Seccomp") == ["2"],
    )
    return f"Only blocked threads get native frames, because {cause}. {cure}"


def explain_refusal(
    reason: str, *, paranoid: int | None, is_root: bool, has_sys_admin: bool, has_seccomp: bool
) -> tuple[str, str]:
    """The likely cause of a refused perf_event_open, and its cure."""
    if paranoid is None:
        return "this kernel has no perf events", "It takes one with CONFIG_PERF_EVENTS."
    if paranoid > 2 and not has_sys_admin:  # Debian and Ubuntu patch in a level that ignores CAP_PERFMON
        way = "Add it (Docker: --cap-add SYS_ADMIN)" if is_root else "Use sudo"
        return (
            f"kernel.perf_event_paranoid is {paranoid}, which admits only CAP_SYS_ADMIN and not CAP_PERFMON",
            f"{way}, or run `sysctl kernel.perf_event_paranoid=2` as root on the host.",
        )
    if has_seccomp:
        cure = "Give the container CAP_PERFMON (Docker: --cap-add PERFMON)."
        return "a seccomp filter forbids perf_event_open", cure
    way = "See that rbsample has CAP_PERFMON," if is_root else "Use sudo, and see"
    cure = f"{way} that SELinux or AppArmor allows perf events, and that `ulimit -l` is not 0."
    return f"perf_event_open failed ({reason})", cure
