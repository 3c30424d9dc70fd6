"""Rubies for other processors, and those that are not CRuby."""

import shutil

import pytest

from rbsample.errors import AttachError
from rbsample.profile.frames import Kind
from rbsample.profile.samples import State
from rbsample.sampling.snapshot import snapshot_process
from rbsample.target.process import LiveProcess
from tests.support.sightings import read_parked
from tests.support.situations import evaluate, park
from tests.support.tools import CACHE, missing, tool


def foreign(architecture):
    root = CACHE / "foreign" / architecture
    return root if root.exists() else missing(f"Debian's Ruby for {architecture} (ci/foreign-rubies)")


def test_aarch64(start):
    """The emulator maps its guest's memory at the guest's own addresses, so it is read like any other."""
    root = foreign("arm64")
    program = park(start, tool("qemu-aarch64"), "-L", root, root / "usr/bin/ruby")
    pid = program.pid
    findings = read_parked(pid)
    assert findings.binary.machine == "aarch64"
    assert [check for check in findings.checks if not check.passed] == []
    assert snapshot_process(pid).threads[0].tid == pid
    with LiveProcess(pid) as process:
        count = int(evaluate(program, "3.times { GC.start }; GC.disable; GC.count"))
        assert process.memory.word(findings.gc.runs) == count


def test_aarch64_states_and_collections(start):
    root = foreign("arm64")
    program = park(start, tool("qemu-aarch64"), "-L", root, root / "usr/bin/ruby")
    program.tell("Thread.current.name = 'collector'; puts 'begun'; loop { GC.start }")
    program.line()
    seen = set()
    for _ in range(20):
        main, busy = snapshot_process(program.pid).threads
        seen.add((main.state, busy.name, busy.state, busy.frames[-1].kind))
    assert (State.BLOCKED, "collector", State.RUNNING, Kind.GC) in seen


def test_32_bit_ruby_is_refused_by_name(start):
    root = foreign("i386")
    libraries = f"LD_LIBRARY_PATH={root}/lib/i386-linux-gnu:{root}/usr/lib/i386-linux-gnu"
    pid = park(start, tool("qemu-i386"), "-L", root, "-E", libraries, root / "usr/bin/ruby").pid
    with pytest.raises(AttachError, match=r"32-bit Ruby \(i386\)"):
        snapshot_process(pid)


def test_jruby_is_refused_by_name(start):
    with pytest.raises(AttachError, match="runs JRuby"):
        snapshot_process(park(start, tool("jruby"), "--dev").pid)


def test_truffleruby_is_refused_by_name(start, tmp_path):
    """No package of it is at hand, so a shell bears the name of its executable."""
    program = start(shutil.copy("/bin/sh", tmp_path / "truffleruby"), "-c", "echo ready; read line")
    program.line()
    with pytest.raises(AttachError, match="runs TruffleRuby"):
        snapshot_process(program.pid)
