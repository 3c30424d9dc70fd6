"""The perf events that are open: as many as we are allowed, and only on threads that they won't slow down.

Any event makes each context switch of its thread cost more: about 1 µs while it is open, even if it is
disabled, and a third of that once it has been closed. What a thread can bear therefore depends on how long it
runs between two switches.
"""

import errno
import os
import resource
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rbsample.native.capture.switch_event import SwitchEvent
from rbsample.native.capture.timer_event import TimerEvent
from rbsample.target.proc import procfs

_MIN_SLICE_NS = 15_000  # a thread that runs for less at a time gets no event
_MIN_SLICE_TO_KEEP_NS = 50_000  # and below this, one that is closed after each capture
_MEASURE_EVERY_NS = 80_000_000
_MIN_MEASURED_NS = 1_000_000  # of the thread's CPU time
_UNUSED_NS = 5_000_000_000  # after which a thread's events are closed
_NS_PER_SAMPLED_SWITCH = 300_000  # a sample takes the thread about 3 µs, so this allows it to lose 1%
_MIN_ALLOWANCE, _MAX_ALLOWANCE = 8, 1000  # sampled switches between two captures
_MAX_THREADS = 256
_MAX_TIMERS = 16  # their rings are locked memory, of which a user gets little
_SHARE_OF_DESCRIPTORS = 4  # the rest of the program needs some
_REFUSALS = (errno.EACCES, errno.EPERM, errno.ENOSYS, errno.ENOENT, errno.ENODEV, errno.EINVAL)
_PARANOID = "/proc/sys/kernel/perf_event_paranoid"
_CAP_SYS_ADMIN = 1 << 21
_HOST_UID_MAP = [b"0", b"0", b"4294967295"]  # a capability within another user namespace does not count


@dataclass(slots=True)
class ThreadEvents:
    tid: int
    switches: SwitchEvent | None = None
    timer: TimerEvent | None = None
    slice_ns: int = _MIN_SLICE_NS  # its mean time on a CPU, once the kernel has told us
    measured_at_ns: int = 0
    totals: tuple[int, int] = (0, 0)  # its CPU time and its number of slices, when the mean was last taken

    @property
    def are_kept(self) -> bool:
        """Open from one capture to the next."""
        return self.slice_ns >= _MIN_SLICE_TO_KEEP_NS

    def measure(self, pid: int) -> None:
        if (now_ns := time.monotonic_ns()) - self.measured_at_ns < _MEASURE_EVERY_NS:
            return
        self.measured_at_ns = now_ns
        run_ns, _, slices = map(
            int, procfs.read(f"/proc/{pid}/task/{self.tid}/schedstat").split() or (0, 0, 0)
        )
        if run_ns - self.totals[0] >= _MIN_MEASURED_NS:
            self.slice_ns = (run_ns - self.totals[0]) // max(slices - self.totals[1], 1)
            self.totals = run_ns, slices

    def close(self) -> None:
        for event in (self.switches, self.timer):
            if event:
                event.close()
        self.switches = self.timer = None


class EventPool:
    """`period_ns` is the time between ticks. `tell` gets what the user should know."""

    def __init__(self, period_ns: int, tell: Callable[[str], None]) -> None:
        self.lost_records = 0
        self._tell = tell
        self._told: set[str] = set()
        self._may_sample_kernel = self._may_sample = True  # until we are refused
        self._has_opened = False  # after that, a refusal concerns one thread, such as one that is exiting
        self._allowance = min(max(period_ns // _NS_PER_SAMPLED_SWITCH, _MIN_ALLOWANCE), _MAX_ALLOWANCE)
        self._threads: dict[int, ThreadEvents] = {}  # by thread id, the least recently used first
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = min(max(descriptors // _SHARE_OF_DESCRIPTORS - _MAX_TIMERS, 1), _MAX_THREADS)

    @contextmanager
    def capturing(self, pid: int, tid: int) -> Iterator[ThreadEvents | None]:
        """Surrounds one capture. Gives None if the thread is to have no event."""
        thread = self._threads[tid] = self._threads.pop(tid, ThreadEvents(tid))
        if len(self._threads) > self._room:
            self._threads.pop(next(iter(self._threads))).close()
        thread.measure(pid)
        if thread.slice_ns < _MIN_SLICE_NS:
            self._tell_once(
                f"Threads that run for less than {_MIN_SLICE_NS // 1000} µs at a time get native frames only "
                "while they are blocked, because a perf event would slow them down."
            )
        try:
            yield thread if self._may_sample and thread.slice_ns >= _MIN_SLICE_NS else None
        finally:
            if not thread.are_kept:
                thread.close()

    def switches(self, thread: ThreadEvents) -> SwitchEvent | None:
        if thread.switches and not thread.switches.renew():
            thread.switches.close()
            thread.switches = None
        if self._may_sample_kernel and not thread.switches:
            try:
                thread.switches = SwitchEvent(thread.tid, self._allowance)
                self._has_opened = True
            except OSError as error:
                self._may_sample_kernel = self._has_opened or error.errno not in _REFUSALS
        return thread.switches

    def timer(self, thread: ThreadEvents) -> TimerEvent | None:
        while not thread.timer:
            others = [other for other in self._threads.values() if other.timer]
            if len(others) >= _MAX_TIMERS:
                others.pop(0).close()
            try:
                thread.timer = TimerEvent(thread.tid)
                self._has_opened = True
            except OSError as error:
                if error.errno == errno.ESRCH:
                    return None
                if others:  # locked memory may have run out
                    others[0].close()
                    continue
                self._may_sample = self._has_opened or error.errno not in _REFUSALS
                self._tell_once(
                    f"Some running threads lack native frames: a perf event failed ({error.strerror})."
                    if self._may_sample
                    else _explain(error)
                )
                return None
        return thread.timer

    def keep_only(self, tids: Container[int]) -> None:
        """Also closes the events of threads that have not been captured lately."""
        since_ns = time.monotonic_ns() - _UNUSED_NS
        for tid, thread in list(self._threads.items()):
            if tid not in tids:
                self._threads.pop(tid).close()
            elif thread.measured_at_ns < since_ns:
                thread.close()

    def close(self) -> None:
        self.keep_only(())

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._tell(text)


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
        cure = "Give the container CAP_PERFMON (Docker: --cap-add PERFMON; podman: --cap-add SYS_ADMIN)."
        return "a seccomp filter forbids perf_event_open", cure
    way = "See that rbsample has CAP_PERFMON," if is_root else "Use sudo, and see"
    cure = f"{way} that SELinux or AppArmor allows perf events, and that `ulimit -l` is not 0."
    return f"perf_event_open failed ({reason})", cure
