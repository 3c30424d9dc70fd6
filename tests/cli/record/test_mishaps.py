"""Whatever goes wrong, there is a clear message and all that was recorded is kept."""

import os
import re
import signal
import time

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.model import LATE
from tests.support.recording import Recording, samples_in, spinner, until
from tests.support.situations import after, require_root
from tests.support.tools import WORKLOADS, rbsample, tool


@pytest.fixture
def target(start, ruby):
    return spinner(start, ruby)


def test_after_kill_9_report_reads_all_up_to_the_last_flush(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid)
    seen = recording.await_samples()
    recording.stop(signal.SIGKILL)
    done = rbsample("report", "-i", recording.raw, "--mode", "wall", "-o", recording.output)
    assert done.returncode == 0, done.stderr
    assert samples_in(recording.output) >= seen


def test_a_target_killed_in_mid_sample(start, ruby, tmp_path):
    target = start(ruby.path, "-e", "puts; $stdout.flush; load ARGV[0]", WORKLOADS / "deep.rb")
    target.line()
    recording = Recording(start, tmp_path, "-p", target.pid, "-r", 10_000)  # so that one is under way
    seen = recording.await_samples("Object#m100")
    target.process.kill()
    assert recording.wait() == 0
    assert f"Process {target.pid} has exited" in recording.messages
    assert samples_in(recording.output, "Object#m100") >= seen


def test_the_sampler_stopped_and_continued(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid)
    seen = recording.await_samples()
    recording.process.send_signal(signal.SIGSTOP)
    os.waitpid(recording.process.pid, os.WUNTRACED)
    target.tell("later")
    time.sleep(1)  # the gap
    recording.process.send_signal(signal.SIGCONT)
    recording.await_samples("Object#later")
    assert recording.stop() == 0
    late = load([recording.raw]).counters[LATE]
    assert late >= 80
    assert f" {late:,} late" in recording.messages
    assert samples_in(recording.output) >= seen * 0.9


def test_a_second_ctrl_c_gives_up_the_output_and_keeps_the_recording(start, target, tmp_path):
    os.mkfifo(tmp_path / "out.collapsed")  # with no reader, so that writing it never ends
    recording = Recording(start, tmp_path, "-p", target.pid)
    seen = recording.await_samples()

    def press_ctrl_c():
        recording.process.send_signal(signal.SIGINT)
        return "interrupted" in recording.messages

    recording.process.send_signal(signal.SIGINT)
    until(lambda: "Object#spin" in recording.messages)
    until(press_ctrl_c)
    assert recording.wait() in (128 + signal.SIGINT, -signal.SIGINT)
    assert f"rbsample report -i {recording.raw}" in recording.messages
    assert "Traceback" not in recording.messages
    assert samples_in(recording.raw) >= seen


@pytest.mark.parametrize(("file", "status"), [("/dev/full", 1), ("-", 0)])
def test_an_output_that_fails_leaves_the_recording(start, target, tmp_path, file, status):
    recording = Recording(start, tmp_path, "-p", target.pid, "-d", 0.3, "-f", file)
    recording.process.stdout.close()
    assert recording.wait() == status
    assert ("rbsample: can't write" in recording.messages) == (file == "/dev/full")
    assert "Wrote flamegraph" not in recording.messages
    assert f"rbsample report -i {recording.raw}" in recording.messages
    assert samples_in(recording.raw)


def test_a_closed_pipe_under_the_recording_leaves_the_output(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, "--raw-file", "-")
    assert recording.process.stdout.read(1)
    recording.process.stdout.close()
    assert recording.wait() == 0
    assert "can't write" not in recording.messages
    assert samples_in(recording.output)


def with_a_small_disk(folder, script="true"):
    require_root()
    folder.mkdir()
    return [tool("unshare"), "--mount", *after(f'mount -t tmpfs -o size=4k none "$1"; {script}', folder)]


def test_a_disk_that_fills_under_the_recording_leaves_the_output(start, ruby, tmp_path):
    target = start(ruby.path, "-e", "puts; $stdout.flush; load ARGV[0]", WORKLOADS / "tear.rb")
    target.line()
    disk = tmp_path / "disk"
    arguments = ("-p", target.pid, "-r", 1000, "--raw-file", disk / "out.raw")
    recording = Recording(start, tmp_path, *arguments, prefix=with_a_small_disk(disk))
    assert recording.wait() == 1
    assert f"can't write {disk}/out.raw: No space left on device" in recording.messages
    ticks = int(re.search(r"Sampled ([\d,]+) times", recording.messages)[1].replace(",", ""))
    assert sum(load([recording.output]).runs.samples) == ticks


def test_nothing_is_said_to_be_kept_on_a_disk_that_was_full_all_along(start, target, tmp_path):
    disk = tmp_path / "disk"
    files = ("-f", disk / "out.svg", "--raw-file", disk / "out.raw")
    full_disk = with_a_small_disk(disk, 'echo filler >"$1/filler"')
    recording = Recording(start, tmp_path, "-p", target.pid, *files, prefix=full_disk)
    assert recording.wait() == 1
    assert recording.messages.count("No space left on device") == 2
    assert not re.search("Wrote|kept", recording.messages)


@pytest.mark.parametrize("flags", [["-o", "html"], ["--native"], ["--rotate", 1, "-o", "html"]], ids=str)
def test_more_workers_than_descriptors_are_left_out_with_a_note(start, ruby, tmp_path, flags):
    script = "def work() $stdin.read; exit! end; 130.times { fork { work } }; puts; $stdout.flush; work"
    master = start(ruby.path, "--disable-gems", "-e", script)
    master.line()
    arguments = ("-p", master.pid, "-s", "-d", 1.5, *flags)
    recording = Recording(start, tmp_path, *arguments, prefix=after("ulimit -n 128"))
    assert recording.wait() == 0, recording.messages
    assert "others are left out. Raise `ulimit -n`" in recording.messages
    assert len(load(sorted(tmp_path.glob("out*.raw"))[:1]).processes) > 3
    assert list(tmp_path.glob("out*.collapsed"))


def test_messages_that_cannot_be_printed_cost_nothing(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, "-d", 0.3, prefix=after("exec 2>/dev/full"))
    assert recording.wait() == 0
    assert samples_in(recording.output)


def without(folder):
    require_root()
    return [tool("unshare"), "--mount", *after(f"mount -t tmpfs none {folder}")]


@pytest.mark.parametrize("is_command", [False, True])
def test_a_missing_proc_is_named(start, target, tmp_path, is_command):
    source = ("--", "true") if is_command else ("-p", target.pid)
    recording = Recording(start, tmp_path, *source, prefix=without("/proc"))
    assert recording.wait() == 1
    assert "/proc is not mounted" in recording.messages


def test_periods_are_written_without_dev(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, "--rotate", 1, "-d", 1.3, prefix=without("/dev"))
    assert recording.wait() == 0, recording.messages
    assert "Wrote 2 periods" in recording.messages
