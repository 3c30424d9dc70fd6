"""Offsets that differ between builds, C libraries and processors are found in the running VM."""

import pytest

from rbsample.profile.frames import Kind
from rbsample.profile.samples import State
from rbsample.ruby.attach.calibration import Calibration
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.objects.basic import Objects
from rbsample.sampling.snapshots.process import snapshot_process
from rbsample.target.process import LiveProcess
from rubystructs.catalog import nearest_layout
from tests.support.parked import read_parked
from tests.support.rubies import find_ruby, foreign_root
from tests.support.situations import evaluate, park
from tests.support.tools import tool


def calibrated(pid, layout):
    with LiveProcess(pid) as process:
        objects = Objects(process.memory, layout, lambda _: "utf-8")
        return Calibration(objects, attach(process).address, mutex_growth=0).layout


@pytest.mark.parametrize("distance", [-24, 8, 64])
def test_deep_offsets_that_have_moved_are_found(start, every_ruby, distance):
    pid = park(start, every_ruby.path).pid
    truth = read_parked(pid, every_ruby.version).layout  # which is then never derived from DWARF
    owner = "ractor" if truth.has("vm.main_ractor") else "vm"
    deep = [f"{owner}.{name}" for name in ("threads", "last_ran")]
    if owner == "ractor":
        deep += ["ractor.gvl_owner", "ractor.gvl_queue"]
    table = nearest_layout(every_ruby.series)
    moved = table.moved({name: table.offset(name) + distance for name in deep if table.has(name)})
    assert calibrated(pid, moved).fields == truth.fields


@pytest.mark.parametrize("version", ["2.7.2", "3.1.2"])
def test_the_thread_of_another_libc(start, version):
    """With musl a thread has one more condition variable, between its status and these fields."""
    ruby = find_ruby(version)
    pid = park(start, ruby.path).pid
    truth, table = read_parked(pid).layout, nearest_layout(ruby.series)
    late = [
        f"thread.{name}" for name in ("blocking_region", "interrupts", "awaited_mutex", "root_fiber", "name")
    ]
    moved = table.moved({name: table.offset(name) - 48 for name in late})
    assert calibrated(pid, moved).fields == truth.fields


def test_aarch64(start):
    """The emulator maps its guest's memory at the guest's own addresses, so it is read like any other."""
    root = foreign_root("arm64")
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
    root = foreign_root("arm64")
    program = park(start, tool("qemu-aarch64"), "-L", root, root / "usr/bin/ruby")
    program.tell("Thread.current.name = 'collector'; puts 'begun'; loop { GC.start }")
    program.line()
    seen = set()
    for _ in range(20):
        main, busy = snapshot_process(program.pid).threads
        seen.add((main.state, busy.name, busy.state, busy.frames[-1].kind))
    assert (State.BLOCKED, "collector", State.RUNNING, Kind.GC) in seen
