import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from rbsample.errors import AttachError
from rbsample.target.process import LiveProcess
from tests.support.situations import (
    after,
    contained_pid,
    container,
    evaluate,
    park,
    require_root,
    without_syscall,
)
from tests.support.tools import ROOT, tool


@pytest.fixture(params=["pidfd", "start time"])
def either_kernel(request, tmp_path):
    """A prefix for a command. Linux before 5.3 has no pidfd_open."""
    return [] if request.param == "pidfd" else without_syscall("pidfd_open", "ENOSYS", tmp_path)


def wait_without_reaping(program, event):
    os.waitid(os.P_PID, program.pid, event | os.WNOWAIT)


def test_life_cycle(start, ruby):
    began = time.monotonic()
    program = park(start, ruby.path)
    with LiveProcess(program.pid) as process:
        assert process.is_alive() and not process.is_stopped
        assert 0 <= process.age_seconds <= time.monotonic() - began + 0.02
        assert (process.parent_pid, process.uid, process.gid) == (os.getpid(), os.geteuid(), os.getegid())
        assert (process.machine, process.word_size) == (os.uname().machine, 8)
        assert (process.host_tid(program.pid), process.host_tid(os.getpid())) == (program.pid, None)
        program.process.send_signal(signal.SIGSTOP)
        wait_without_reaping(program, os.WSTOPPED)
        assert process.is_alive() and process.is_stopped
        program.process.kill()
        wait_without_reaping(program, os.WEXITED)
        assert not process.is_alive()
        with pytest.raises(AttachError, match=f"zombie(.|\n)*parent, process {os.getpid()}"):
            LiveProcess(program.pid)
        program.process.wait()
        assert (process.is_alive(), process.binaries(), process.children()) == (False, [], [])


REUSE = """
import os, subprocess, time
from rbsample.target.process import LiveProcess
first = subprocess.Popen(["sleep", "60"])
process = LiveProcess(first.pid)
time.sleep(0.02)  # start times are counted in hundredths of a second
print(process.is_alive())
first.kill()
os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
print(process.is_alive())
first.wait()
with open("/proc/sys/kernel/ns_last_pid", "w") as file:
    file.write(str(first.pid - 1))
second = subprocess.Popen(["sleep", "60"])
print(second.pid == first.pid, process.is_alive(), process.mappings(), process.files.open("/bin/sh", 1 << 30))
"""


def test_a_reused_pid_is_another_process(either_kernel):
    command = [*container(), *either_kernel, sys.executable, "-c", REUSE]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "True\nFalse\nTrue False [] None\n"


@pytest.mark.parametrize("pid", [0, -1, 2**22 + 1, 2**80])
def test_no_such_pid(pid):
    with pytest.raises(AttachError, match=f"There is no process {pid}"):
        LiveProcess(pid)


def test_a_thread_id_is_answered_with_its_process(start, ruby):
    program = park(start, ruby.path)
    tid = max(thread.id for thread in psutil.Process(program.pid).threads() if thread.id != program.pid)
    with pytest.raises(AttachError, match=f"Use -p {program.pid}"):
        LiveProcess(tid)


CHILDREN = """
import sys
from rbsample.target.process import LiveProcess
print(LiveProcess(int(sys.argv[1])).children())
"""


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed by the kernel", "searched for"])
def test_children_of_every_thread(start, ruby, is_listed):
    """An empty folder over our own thread's passes for a kernel that has no `children` files."""
    require_root()
    prefix = [] if is_listed else [tool("unshare"), "--mount", *after("mount -t tmpfs x /proc/$$/task/$$")]
    program = park(start, ruby.path)
    command = [*prefix, sys.executable, "-c", CHILDREN, str(program.pid)]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "[]\n"
    child = evaluate(program, "($child = IO.popen('cat', 'w')).pid")
    assert subprocess.check_output(command, cwd=ROOT, text=True) == f"[{child}]\n"


def test_thread_ids_are_translated_from_a_container(start, ruby):
    program = park(start, *container(), ruby.path)
    pid = contained_pid(program)
    with LiveProcess(pid) as process:
        assert process.host_tid(1) == pid
        inner = int(
            evaluate(
                program,
                "File.write('/proc/thread-self/comm', 'me'); File.readlink('/proc/thread-self')[/\\d+$/]",
            )
        )
        with open(f"/proc/{pid}/task/{process.host_tid(inner)}/comm") as name:
            assert name.read() == "me\n"
        assert process.host_tid(999) is process.host_tid(0) is None


def test_a_title_cannot_confuse_it(start, ruby):
    program = park(start, ruby.path)
    evaluate(
        program,
        r"Process.setproctitle('puma: worker 0'); File.write('/proc/self/comm', %(\) Z\nUid:\t7\t7\t7))",
    )
    with LiveProcess(program.pid) as process:
        assert " ".join(process.command_line()) == "puma: worker 0"
        assert (process.parent_pid, process.uid) == (os.getpid(), os.geteuid())
