"""What /proc tells of a thread that sleeps in the kernel."""

from rbsample.native.capture.registers import Registers, resting_registers
from rbsample.target.proc import procfs


def blocked_registers(pid: int, tid: int) -> Registers | None:
    """None if the thread is running, or wants to."""
    words = procfs.read(f"/proc/{pid}/task/{tid}/syscall").split()
    if len(words) < 3 or not int(words[-1], 16):
        return None
    return resting_registers(sp=int(words[-2], 16), pc=int(words[-1], 16))


def run_count(pid: int, tid: int) -> object:
    """A value that changes whenever the thread has been on a CPU."""
    task = f"/proc/{pid}/task/{tid}"
    statistics = procfs.read(f"{task}/schedstat")
    if statistics.strip(b"0 \n"):
        return statistics
    status = procfs.status(task)  # ten times the cost, on a kernel that keeps no statistics
    return status.get("voluntary_ctxt_switches"), status.get("nonvoluntary_ctxt_switches")
