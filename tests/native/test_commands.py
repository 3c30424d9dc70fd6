"""--native as a user meets it: with and without privilege, in each command."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support.extension import FIXTURES, WORKLOAD, WORKLOAD_STACK
from tests.support.readers import pprof
from tests.support.recording import Recording, samples_in, until
from tests.support.situations import as_user, build_id_of, contained_pid, container, without_syscall
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import RBSAMPLE, rbsample, tool

HOT_LINE = next(
    number
    for number, line in enumerate((FIXTURES / "ext.c").read_text().splitlines(), 1)
    if "/* hot_leaf */" in line
)
# The busy thread never returns to Ruby, so that a single snapshot cannot find it between two calls.
BUSY_AND_BLOCKED = """
blocked = Thread.new { Ext.outer { sleep } }
Thread.pass until blocked.stop?
$stdout.sync = true
Ext.outer { puts :ready; Ext.inner(10**15) }
"""


@pytest.fixture
def busy(ruby, extension, start):
    def busy(*prefix, script=WORKLOAD):
        program = start(*prefix, *extension(ruby), "-e", script)
        assert program.line() == "ready"
        return program

    return busy


def collapsed(pid, *options, prefix=()):
    """Samples by line, and what was said."""
    command = [*prefix, *RBSAMPLE, "record", "-p", pid, "--native", "-d", 1, "--silent", *options]
    command += ["-o", "collapsed", "-f", "-", "--raw-file", os.devnull]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    rows = (line.rpartition(" ") for line in done.stdout.splitlines())
    stacks = Counter()
    for stack, _, count in rows:
        stacks[re.sub(r";\(waiting for a CPU\)[^;]*", "", stack)] += int(count)
    return stacks, done.stderr


def names_in(stack):
    return [re.split(r" \[| - ", frame)[0] for frame in stack.split(";") if frame]


def test_the_targets_own_user_gets_native_frames(busy):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("this system forbids users perf events")
    stacks, _ = collapsed(busy(*as_user()).pid, prefix=as_user())
    hottest = next(stack for stack, _ in stacks.most_common() if "[native]" in stack)
    assert names_in(hottest) == WORKLOAD_STACK
    assert re.search(rf";hot_leaf \[native\] - \S*ext\.c:{HOT_LINE};?$", hottest)


def test_without_perf_events_blocked_threads_keep_their_native_frames(busy, tmp_path):
    confined = without_syscall("perf_event_open", "EPERM", tmp_path)
    stacks, said = collapsed(busy(script=BUSY_AND_BLOCKED).pid, "--mode", "wall", prefix=confined)
    assert "seccomp" in said
    assert "PERFMON" in said
    assert re.search(r"\d+ samples with native frames missing", said)
    seen = [names_in(stack) for stack in stacks]
    assert any(names[-2:] == ["Ext.inner", "(native frames not captured)"] for names in seen)
    assert any("yield_to_ruby" in names and "rb_f_sleep" in names for names in seen)


def test_a_command_is_recorded_from_its_start_to_its_end(ruby, extension, start, tmp_path):
    script = "def a() Ext.outer { Ext.inner(10**6) } end; Thread.new { $stdin.read; exit! 0 }; a while true"
    output = tmp_path / "out.pb.gz"
    recording = Recording(start, tmp_path, "--native", "-f", output, "--", *extension(ruby), "-e", script)
    until(lambda: samples_in(recording.raw, "hot_leaf") > 20)
    recording.process.stdin.close()
    assert recording.wait() == 0, recording.messages
    raw = pprof(output, "-raw", "-symbolize=none")
    lines = rf"0x[0-9a-f]+ M=(\d+) hot_leaf .*ext\.c:{HOT_LINE}\b.*\n +hot_middle .*\n +hot_caller "
    mapping = re.search(lines, raw)[1]
    assert re.search(rf"^{mapping}: .*ext\.so {build_id_of(extension(ruby)[-1])}", raw, re.MULTILINE)


def test_snapshot_in_a_container(busy):
    pid = contained_pid(busy(*container(), script=BUSY_AND_BLOCKED))
    done = rbsample("snapshot", "-p", pid, "--native", "--json")
    assert done.returncode == 0, done.stderr
    running, blocked = (thread["frames"][::-1] for thread in json.loads(done.stdout)["threads"])
    for frames in running, blocked:
        assert [frame["name"] for frame in frames[1:4]] == ["Ext.outer", "ext_outer", "yield_to_ruby"]
    assert running[-1]["name"] == "hot_leaf"
    assert blocked[2]["code"]["binary"].endswith("ext.so")


def test_snapshot_as_text(busy):
    pid = busy(script="Ext.outer { Ext.rest }").pid
    plain, everything = (
        rbsample("snapshot", "-p", pid, flag).stdout for flag in ("--native", "--native-all")
    )
    assert re.search(
        r"ext_rest \[native\] - \S*ext\.c:\d+\n  Ext\.rest \[c function\]\n  block in <main>", plain
    )
    assert "vm_exec_core" not in plain
    assert everything.count("vm_exec_core [native] - libruby") == 2


def test_snapshot_by_the_targets_own_user(busy, unprivileged):
    pid = busy(*as_user(), script=BUSY_AND_BLOCKED).pid
    command = [*as_user(), *RBSAMPLE, "snapshot", "-p", pid, "--native"]

    def snapshot():
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout

    assert "rb_f_sleep [native]" in until(lambda: "hot_leaf [native]" in (text := snapshot()) and text)


def test_top(busy, terminal):  # noqa: F811
    terminal.run("top", "-p", busy().pid, "--native")
    terminal.expect(r"hot_leaf \[native\]")


def test_a_core_is_refused():
    done = rbsample("snapshot", "--core", "core", "--native")
    assert done.returncode != 0
    assert "needs a running process" in done.stderr


def test_another_machine_is_refused(busy):
    command = [tool("setarch"), "i686", *RBSAMPLE, "snapshot", "-p", busy().pid, "--native"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "aarch64 only, and this is i686" in done.stderr
