"""Each refusal of Yama, and each cure that its message names. Scope 3 lasts, so these tests come last."""

import re

from tests.lanes.vm.guest import SPIN


def refusal(guest, pid, user):
    done = guest.attempt(f"rbsample snapshot -p {pid}", user)
    assert (done.status, done.out) == (1, "")
    return done.err


def reads(guest, pid, user, prefix=""):
    return "Object#spin" in guest.run(f"{prefix} rbsample snapshot -p {pid}", user)


def test_another_users_process(guest):
    pid, _ = guest.start(SPIN, "app")
    assert "with sudo, or as that user" in refusal(guest, pid, "ops")
    assert reads(guest, pid, "ops", "sudo")
    assert reads(guest, pid, "app")


def test_scope_1(guest):
    guest.run("sysctl kernel.yama.ptrace_scope=1")
    pid, _ = guest.start(SPIN, "app")
    said = refusal(guest, pid, "app")
    assert "ptrace_scope is 1" in said
    assert "with sudo" in said
    assert reads(guest, pid, "app", "sudo")

    wrapping, lowering = re.findall("`(.*?)`", said)
    command = wrapping.replace("-- COMMAND", f"-d 10 -r 10 --terminate -o collapsed -f - -- {SPIN}")
    assert "Object#spin" in guest.run(command, "app")
    guest.run(lowering, "app")
    assert reads(guest, pid, "app")


def test_scope_2(guest):
    guest.run("sysctl kernel.yama.ptrace_scope=2")
    pid, _ = guest.start(SPIN, "app")
    assert "ptrace_scope is 2).\nRun rbsample with sudo." in refusal(guest, pid, "app")
    assert reads(guest, pid, "app", "sudo")
    without = guest.attempt(f"setpriv --bounding-set=-sys_ptrace rbsample snapshot -p {pid}")
    assert "--cap-add=SYS_PTRACE" in without.err
    assert reads(guest, pid, "root", "setpriv --bounding-set=-all,+sys_ptrace")


def test_scope_3(guest):
    pid, _ = guest.start(SPIN, "app")
    assert reads(guest, pid, "root")  # as after the boot with a lower setting that the message asks for
    guest.run("sysctl kernel.yama.ptrace_scope=3")
    for user in ("app", "root"):
        assert "it can't be lowered while the system runs" in refusal(guest, pid, user)
    assert guest.attempt("sysctl kernel.yama.ptrace_scope=0").status != 0
