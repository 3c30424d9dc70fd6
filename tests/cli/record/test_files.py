"""No file is overwritten or deleted but those that the user, or the cache's bound, has given up."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from rbsample.output.cache import MAX_BYTES
from tests.support.recording import Recording, samples_in, spinner, until
from tests.support.situations import after, require_root
from tests.support.tools import RBSAMPLE, rbsample, tool


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "rbsample"


@pytest.fixture
def target(start, ruby):
    return spinner(start, ruby)


def test_a_relative_pattern_stays_relative(target, tmp_path):
    absolute, relative = tmp_path / "X", Path(f".{tmp_path}/X")
    for folder in (absolute, relative):
        folder.mkdir(parents=True)
        (folder / "p-20200101-000000.txt").touch()
    done = rbsample(
        "record", "-p", target.pid, "-d", 0.1, "--rotate", 1, "--keep", 1, "-f", f"./{absolute}/p.txt"
    )
    assert done.returncode == 0, done.stderr
    assert os.listdir(absolute) == ["p-20200101-000000.txt"]
    (written,) = relative.iterdir()
    assert "Object#spin" in written.read_text()


@pytest.mark.parametrize("rotation", [[], ["--rotate", 60]], ids=["once", "rotating"])
def test_a_second_recorder_is_refused_the_names_of_the_first(start, target, tmp_path, rotation):
    first = Recording(start, tmp_path, "-p", target.pid, *rotation)
    until(lambda: "Recording" in first.messages)
    for flag, name in (("-f", "out.collapsed"), ("--raw-file", ".//out.raw")):
        second = rbsample("record", *rotation, flag, name, "--", "touch", "ran")
        assert second.returncode == 1
        assert f"another rbsample is writing {name}" in second.stderr
    assert not Path("ran").exists()
    first.stop(signal.SIGKILL)
    assert Recording(start, tmp_path, "-p", target.pid, "-d", 0.1, *rotation).wait() == 0
    assert list(tmp_path.glob(".*")) == []


def test_keep_also_bounds_the_recordings_of_failed_periods(start, target, tmp_path, cache):
    Path("gone").mkdir()
    command = ("record", "-p", target.pid, "--rotate", 1, "--keep", 1, "-d", 2.5, "-f", "gone/app.svg")
    recorder = start(*RBSAMPLE, *command, stderr=subprocess.STDOUT)
    assert "Recording" in recorder.line()
    Path("gone").rename("moved")
    assert recorder.process.wait(60) == 1
    (kept,) = cache.iterdir()
    assert f"rbsample report -i {kept}" in recorder.process.stdout.read().decode()


@pytest.mark.parametrize("flags", ["-f disk/old.svg", "--rotate 1 -f disk/%F/%H.svg"])
def test_a_read_only_disk_is_called_that(flags):
    require_root()
    Path("disk").mkdir()
    mount = after("mount -t tmpfs none disk; touch disk/old.svg; mount -o remount,ro disk")
    command = [tool("unshare"), "--mount", *mount, *RBSAMPLE, "record", *flags.split(), "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Read-only file system\nChoose a file on a disk that can be written to." in done.stderr


def sparse(path, size, age):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, size)
    os.utime(path, (0, 1e9 - age))
    return path


def test_the_cache_loses_its_oldest_automatic_recordings_and_nothing_else(start, target, cache):
    running = start(*RBSAMPLE, "record", "-p", target.pid, "--silent", stderr=subprocess.DEVNULL)
    (being_written,) = until(lambda: list(cache.glob("*.raw")))
    running.process.send_signal(signal.SIGSTOP)
    os.waitpid(running.pid, os.WUNTRACED)
    os.utime(being_written, (0, 0))
    share = MAX_BYTES * 3 // 10
    being_read, oldest, older, *newer = (
        sparse(cache / f"rbsample-20300101-120000-0000000{age}.auto.raw", share, age)
        for age in (5, 4, 3, 2, 1)
    )
    others = [
        sparse(cache / name, MAX_BYTES, 9) for name in ("rbsample-20200101-120000-ab12.raw", "mine.raw")
    ]
    with being_read.open():
        done = rbsample("record", "-p", target.pid, "-d", 0.1, "--silent")
    assert f"Deleted 2 old recordings from {cache}, to keep it within 1 GiB." in done.stderr
    latest = Path(re.search("raw recording to (.*)", done.stderr)[1])
    assert set(cache.glob("*.raw")) == {being_written, being_read, *newer, *others, latest}
    assert not oldest.exists() and not older.exists()

    reused = rbsample("record", "-p", target.pid, "--raw-file", latest)
    assert reused.returncode == 2
    assert "named like the recordings that rbsample deletes" in reused.stderr


@pytest.mark.parametrize("name", ["out.collapsed", "out.raw"])
def test_sigterm_gives_up_a_fifo_that_has_no_reader_and_keeps_the_other_file(start, target, tmp_path, name):
    os.mkfifo(name)
    recording = Recording(start, tmp_path, "-p", target.pid, "-d", 0.3)
    until(lambda: f"Waiting for a program to read {tmp_path / name}" in recording.messages)
    assert recording.stop(signal.SIGTERM) == 1
    assert "nothing is reading it" in recording.messages
    assert samples_in(recording.output if name == "out.raw" else recording.raw)


def test_sigterm_gives_up_a_full_pipe_even_if_messages_go_there_too(start, target):
    command = ("record", "-p", target.pid, "-f", "-", "--raw-file", "raw")
    recorder = start(*RBSAMPLE, *command, stderr=subprocess.STDOUT, pipesize=4096)
    until(lambda: samples_in("raw"))
    recorder.process.terminate()
    assert recorder.process.wait(60) == 1


def test_sigusr1_is_harmless_up_to_the_last_moment(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, "-d", 0.1)
    until(lambda: "Sampled" in recording.messages)
    while recording.process.poll() is None:
        recording.process.send_signal(signal.SIGUSR1)
    assert recording.wait() == 0
