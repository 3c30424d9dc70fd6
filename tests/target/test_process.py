import os
import signal
import subprocess
import sys

import psutil
import pytest

from rbsample.errors import AttachError
from rbsample.target import children, liveness
from rbsample.target.process import LiveProcess
from tests.support.situations import contained_pid, container, evaluate, park
from tests.support.tools import ROOT


@pytest.fixture(params=["pidfd", "start time"])
def either_kernel(request, monkeypatch):
    if request.param == "start time":
        monkeypatch.setattr(liveness, "_open_pidfd", lambda _: -1)


def wait_without_reaping(program, event):
    os.waitid(os.P_PID, program.pid, event | os.WNOWAIT)


def test_life_cycle(start, ruby, either_kernel):
    program = park(start, ruby.path)
    with LiveProcess(program.pid) as process:
        assert process.is_alive()
        assert (process.parent_pid, process.uid, process.gid) == (os.getpid(), os.geteuid(), os.getegid())
        assert (process.machine, process.word_size) == (os.uname().machine, 8)
        assert (process.host_tid(program.pid), process.host_tid(os.getpid())) == (program.pid, None)
        program.process.send_signal(signal.SIGSTOP)
        wait_without_reaping(program, os.WSTOPPED)
        assert process.is_alive()
        program.process.kill()
        wait_without_reaping(program, os.WEXITED)
        assert not process.is_alive()
        with pytest.raises(AttachError, match=f"zombie(.|\n)*parent, process {os.getpid()}"):
            LiveProcess(program.pid)
        program.process.wait()
        assert (process.is_alive(), process.binaries(), process.children()) == (False, [], [])


REUSE = """
import subprocess, sys, time
from rbsample.target import liveness
from rbsample.target.process import LiveProcess
if sys.argv[1] == "start time":
    liveness._open_pidfd = lambda _: -1
first = subprocess.Popen(["sleep", "60"])
process = LiveProcess(first.pid)
time.sleep(0.02)  # start times are counted in hundredths of a second
first.kill(), first.wait()
with open("/proc/sys/kernel/ns_last_pid", "w") as file:
    file.write(str(first.pid - 1))
second = subprocess.Popen(["sleep", "60"])
print(second.pid == first.pid, process.is_alive(), process.mappings(), process.files.open("/bin/sh", 1 << 30))
"""


@pytest.mark.parametrize("method", ["pidfd", "start time"])
def test_a_reused_pid_is_another_process(method):
    output = subprocess.check_output([*container(), sys.executable, "-c", REUSE, method], cwd=ROOT, text=True)
    assert output == "True False [] None\n"


@pytest.mark.parametrize("pid", [0, -1, 2**22 + 1, 2**80])
def test_no_such_pid(pid):
    with pytest.raises(AttachError, match=f"There is no process {pid}"):
        LiveProcess(pid)


def test_a_thread_id_is_answered_with_its_process(start, ruby):
    program = park(start, ruby.path)
    tid = max(thread.id for thread in psutil.Process(program.pid).threads() if thread.id != program.pid)
    with pytest.raises(AttachError, match=f"Use -p {program.pid}"):
        LiveProcess(tid)


def test_a_kernel_thread():
    if not psutil.pid_exists(2) or psutil.Process(2).name() != "kthreadd":
        pytest.skip("no kernel thread is visible in a container")
    with pytest.raises(AttachError, match="kernel thread"):
        LiveProcess(2)


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed by the kernel", "searched for"])
def test_children_of_every_thread(start, ruby, is_listed, monkeypatch):
    if not is_listed:
        monkeypatch.setattr(children, "_kernel_lists_children", lambda: False)
    program = park(start, ruby.path)
    with LiveProcess(program.pid) as process:
        assert process.children() == []
        child = int(evaluate(program, "($child = IO.popen('cat', 'w')).pid"))
        assert process.children() == [child]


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
        program, r"Process.setproctitle('puma: worker 0'); File.write('/proc/self/comm', %(\) Z 1\nUid: 7))"
    )
    with LiveProcess(program.pid) as process:
        assert process.command_line() == ["puma: worker 0"]
        assert (process.parent_pid, process.uid) == (os.getpid(), os.geteuid())
