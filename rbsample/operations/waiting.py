"""What a blocked thread waits on, in Ruby's terms where the kernel's say nothing."""

from collections.abc import Sequence

from rbsample.profile.frames import Frame
from rbsample.profile.operations import INTERLOCK, MUTEX, POOL, THREAD
from rbsample.ruby.objects.basic import read_fields, signed
from rbsample.ruby.vm import Vm
from rbsample.target.proc.waits import Waits

SHARE_LOCK = "ActiveSupport::Concurrency::ShareLock"
RECORD_POOL = "ActiveRecord::ConnectionAdapters::ConnectionPool"
_POOL_METHODS = frozenset({f"{RECORD_POOL}::Queue#wait_poll", "ConnectionPool#checkout"})

_METHODS = {
    MUTEX: "Mutex#lock Mutex#synchronize Monitor#enter Monitor#synchronize Monitor#mon_enter",
    "Queue": "Queue#pop Queue#shift Queue#deq SizedQueue#pop SizedQueue#shift SizedQueue#deq",
    "full Queue": "SizedQueue#push SizedQueue#<< SizedQueue#enq",
    "ConditionVariable": "Mutex#sleep ConditionVariable#wait Monitor#wait_for_cond",
    THREAD: "Thread#join Thread#value",
    "sleep": "Kernel#sleep Kernel.sleep",
    "child process": "Process.wait Process.waitpid Process.wait2 Process.waitpid2 Process::Status.wait "
    "Kernel#system Kernel.system",
}
_BY_METHOD = {method: what for what, methods in _METHODS.items() for method in methods.split()}


def wait_in_ruby(frames: Sequence[Frame]) -> str:
    """What a blocked thread's stack alone says that it waits on, if anything."""
    what = _BY_METHOD.get(frames[-1].name.removeprefix("Thread::"), "") if frames else ""
    if what in (MUTEX, "ConditionVariable") and any(each.name in _POOL_METHODS for each in frames):
        return POOL
    if what == "ConditionVariable" and any(each.name == f"{SHARE_LOCK}#wait_for" for each in frames):
        return INTERLOCK
    return what


class Waiting:
    def __init__(self, vm: Vm, waits: Waits | None) -> None:
        """`waits` is None for a core."""
        self._vm = vm
        self._waits = waits

    def outside_ruby(self, thread: int, tid: int) -> str:
        """For a thread of which `wait_in_ruby` says nothing. Empty if it is not known."""
        vm, waits = self._vm, self._waits
        if waits is None:
            return ""
        if vm.layout.has("thread.wait_fd"):  # under M:N scheduling a waiter has no OS thread
            fields = vm.layout.unpacker("thread", "native wait_flags wait_fd")
            native, flags, descriptor = read_fields(vm.memory, fields, thread)
            if not native:
                is_io = any(
                    flags & vm.layout.constants[f"thread_sched_waiting_io_{it}"] for it in ("read", "write")
                )
                return waits.of_descriptor(signed(descriptor, 32)) if is_io and flags <= 0xFF else ""
        return waits.of_thread(tid) if tid else ""
