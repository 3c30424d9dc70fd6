"""The first promise: no ptrace, no write, no signal, and nothing about the target is changed."""

import re

import psutil
import pytest

from tests.support.recording import spinner
from tests.support.rubies import find_ruby
from tests.support.situations import run
from tests.support.tools import RBSAMPLE, tool

FORBIDDEN = ("ptrace", "process_vm_writev", "pidfd_send_signal", "pidfd_getfd", "process_madvise")
AIMED = (  # at the pid or tid that is their first argument, or for setpriority their second
    *("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "prlimit64", "setpriority"),
    *("sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr"),
)
WATCHED = ",".join((*FORBIDDEN, *AIMED, "process_vm_readv", "openat"))


def touches(command, pid, log):
    """The system calls of `command` that could disturb process `pid`."""
    tasks = "|".join(str(thread.id) for thread in psutil.Process(pid).threads())
    run("strace", "--follow-forks", "--output", log, f"--trace={WATCHED}", *command, timeout=100)
    calls = log.read_text()
    assert re.search(rf"process_vm_readv\({pid},|ptrace\(", calls), "the trace missed the reads"
    patterns = (
        rf"\b({'|'.join(FORBIDDEN)})\(",
        rf"\b({'|'.join(AIMED)})\((PRIO_\w+, )?-?({tasks}),(?! 0\))",  # signal 0 only asks whether it exists
        rf'openat\(.*"/proc/({tasks})/.*O_(WRONLY|RDWR)',
    )
    return [line for line in calls.splitlines() if re.search("|".join(patterns), line)]


@pytest.mark.parametrize(
    "arguments",
    [
        "record -d 1 -r 300 -s --tag job -f out.html --raw-file out.raw",
        "record -d 1 --native -f out.svg --raw-file out.raw",
        "snapshot --fibers",
        "snapshot --native",
        "inspect",
    ],
)
def test_the_target_is_only_read(start, ruby, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    target = spinner(start, ruby)
    assert touches([*RBSAMPLE, *arguments.split(), "-p", target.pid], target.pid, tmp_path / "log") == []


def test_the_check_notices_a_profiler_that_pauses(start, tmp_path):
    target = spinner(start, find_ruby("3.3.6"))
    assert touches([tool("rbspy"), "snapshot", "-p", target.pid], target.pid, tmp_path / "log")
