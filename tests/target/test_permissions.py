import subprocess
import sys

import pytest

from rbsample.target.proc.permissions import CAP_SYS_PTRACE, Circumstances, Credentials, explain_refusal
from tests.support.situations import (
    NOBODY,
    after,
    as_user,
    container,
    evaluate,
    park,
    require_root,
    without_syscall,
)
from tests.support.tools import ROOT, tool

ATTACH = """
import sys
from rbsample.errors import AttachError
from rbsample.target.process import LiveProcess
try:
    LiveProcess(int(sys.argv[1]))
except AttachError as error:
    print(error)
"""


def refusal(prefix, pid):
    return subprocess.check_output([*prefix, sys.executable, "-c", ATTACH, str(pid)], cwd=ROOT, text=True)


def test_the_owner_is_let_in_and_another_user_is_told_why_not(start, ruby):
    pid = park(start, *as_user(), ruby.path).pid
    assert refusal(as_user(), pid) == ""
    assert f"runs as uid {NOBODY} and rbsample as uid 1.\nRun rbsample with sudo" in refusal(
        as_user(1, 1), pid
    )
    assert f"runs as gid {NOBODY} and rbsample as gid 1" in refusal(as_user(NOBODY, 1), pid)


def test_a_process_that_gave_up_root_is_not_dumpable(start, ruby):
    require_root()
    program = park(start, ruby.path)
    evaluate(program, f"Process::GID.change_privilege({NOBODY}); Process::UID.change_privilege({NOBODY})")
    assert "not dumpable, as happens when a process changes its user" in refusal(as_user(), program.pid)


def test_root_in_a_container_lacks_the_capability(start, ruby):
    pid = park(start, *as_user(), ruby.path).pid
    message = refusal([tool("setpriv"), "--bounding-set=-sys_ptrace"], pid)
    assert "root lacks CAP_SYS_PTRACE" in message
    assert "--cap-add=SYS_PTRACE" in message


def test_seccomp(start, ruby, tmp_path):
    confined = without_syscall("process_vm_readv", "EPERM", tmp_path)
    assert "seccomp" in refusal(confined, park(start, ruby.path).pid)


@pytest.mark.parametrize("level", [1, 2])
def test_hidden_processes(level):
    hidden = after(f"mount -o remount,hidepid={level} /proc")
    with_its_pid = ["sh", "-c", 'sleep 60 >&- & "$@" $!', "sh"]
    command = [*container(), *hidden, *with_its_pid, *as_user(), sys.executable, "-c", ATTACH]
    assert "(hidepid)" in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.parametrize(
    ("scope", "capabilities", "cause", "cure"),
    [
        (1, 0, "ptrace_scope is 1", "rbsample record -- COMMAND"),
        (2, 0, "ptrace_scope is 2", "sudo"),
        (3, CAP_SYS_PTRACE, "ptrace_scope is 3", "reboot"),
        (1, CAP_SYS_PTRACE, "security module", "AppArmor"),
    ],
)
def test_yama(scope, capabilities, cause, cure):
    """Yama's setting belongs to the whole machine, so this test leaves it alone."""
    theirs = Credentials((1000,) * 4, (1000,) * 4, (), 0, 0, "")
    ours = theirs._replace(effective_capabilities=capabilities, permitted_capabilities=capabilities)
    error = explain_refusal(7, Circumstances(ours, theirs, False, True, scope))
    assert cause in error.message
    assert cure in error.advice
