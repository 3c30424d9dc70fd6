"""A process before, between and after its Rubies."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from rbsample.profile.model import Profile
from rbsample.ruby.attach.discovery import LayoutRefused, NotRuby, attach
from rbsample.sampling.sampler import Ending, Sampler, SamplerOptions
from rbsample.sampling.snapshots.process import snapshot_process
from rbsample.target.process import LiveProcess
from tests.support.parked import PARKED_STACK, outline, read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import PARKED, Copy, container, park
from tests.support.tools import ROOT, rbsample


def stop(program):
    program.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, program.pid, os.WSTOPPED)


def stacks_of(profile, version):
    threads = {
        key for key, t in profile.threads.items() if profile.processes[t.process].ruby_version == version
    }
    pairs = set(zip(profile.runs.threads, profile.runs.stacks, strict=True))
    return [outline(profile.stacks.frames_of(stack)) for thread, stack in pairs if thread in threads]


def sample_until_parked(sampler, profile, version):
    for _ in range(40):
        profile.add(sampler.next_batch(10))
        if PARKED_STACK in stacks_of(profile, version):
            return
    pytest.fail(f"Ruby {version} was not seen parked")


@pytest.mark.parametrize("version", ["2.3.3", "2.7.2", "3.2.2", "4.0.6"])
def test_at_any_moment_of_booting(start, tmp_path, version):
    """Ruby runs for an instant between tries. What is found at any of them must hold for the booted Ruby."""
    copy = Copy(find_ruby(version), tmp_path).strip()
    program = start(*copy.command, "--disable-gems", PARKED)
    found = []
    with LiveProcess(program.pid) as process:
        while len(found) < 3:
            stop(program)
            with suppress(NotRuby, LayoutRefused):
                found.append(attach(process, may_be_booting=True).findings)
            program.process.send_signal(signal.SIGCONT)
            time.sleep(0.0003)
    assert program.line() == "ready"
    booted = read_parked(program.pid)
    for early in found:
        assert (early.layout, early.vm, early.id_variable) == (booted.layout, booted.vm, booted.id_variable)
        assert (early.gc, early.tid_offset) == (booted.gc, booted.tid_offset)


def test_a_snapshot_waits_for_a_ruby_that_is_starting(start, ruby):
    program = start("sh", "-c", 'sleep 0.05; exec "$@"', "sh", ruby.path, PARKED)
    assert snapshot_process(program.pid).ruby_version == ruby.version


def test_across_exec(start):
    first, second = find_ruby("3.4.8"), find_ruby("2.6.6")
    program, profile = park(start, first.path), Profile()
    with Sampler(program.pid, SamplerOptions()) as sampler:
        sample_until_parked(sampler, profile, first.version)
        program.tell(f"exec 'env', '{second.path}', '--disable-gems', '{PARKED}'")
        sample_until_parked(sampler, profile, second.version)
        program.process.kill()
        list(sampler)
    assert sampler.ending is Ending.TARGET_EXITED  # though nobody has waited for it
    assert {process.pid for process in profile.processes.values()} == {program.pid}


def test_a_stopped_process_is_read_and_stays_stopped(start, ruby):
    program = park(start, ruby.path)
    stop(program)
    assert outline(snapshot_process(program.pid).threads[0].frames) == PARKED_STACK
    with Sampler(program.pid, SamplerOptions()) as sampler:
        sample_until_parked(sampler, Profile(), ruby.version)
    assert psutil.Process(program.pid).status() == psutil.STATUS_STOPPED


def test_a_zombie(start, ruby):
    program = park(start, ruby.path)
    program.process.kill()
    os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOWAIT)
    done = rbsample("snapshot", "-p", program.pid)
    assert done.returncode == 1
    assert "zombie" in done.stderr


# Two forks of one Ruby have the same addresses, so only the pid's history tells them apart.
TWINS = """
$stdout.sync = true
def original; puts $$; sleep; end
def impostor; puts $$; sleep; end
pid = fork { original }
$stdin.gets
Process.kill(:KILL, pid)
Process.wait(pid)
File.write("/proc/sys/kernel/ns_last_pid", pid - 1)
fork { impostor }
sleep
"""

SAMPLE_TWINS = """
import sys
from rbsample.sampling.sampler import Sampler, SamplerOptions
from tests.support.rubies import Program
program = Program(sys.argv[1:])
pid = program.line()
with Sampler(int(pid), SamplerOptions(rate=2, duration=20)) as sampler:
    names = []
    while "Object#original" not in names:
        names += [frame.name for frame in sampler.next_batch().frames]
    program.tell()
    is_reused = program.line() == pid
    names += [frame.name for batch in sampler for frame in batch.frames]
print(is_reused, sampler.ending.name, "Object#impostor" in names)
"""


def test_a_reused_pid_ends_the_recording(ruby, either_core):
    command = [*container(), sys.executable, "-c", SAMPLE_TWINS, ruby.path, "--disable-gems", "-e", TWINS]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "True TARGET_EXITED False\n"
