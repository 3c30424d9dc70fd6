import base64
import os
import re
import signal
import subprocess
import zlib
from xml.etree import ElementTree

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.model import TICKS
from tests.support.recording import Recording, samples_in, spinner, until
from tests.support.tools import RBSAMPLE, rbsample, tool


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def target(start, ruby):
    return spinner(start, ruby)


def test_by_default_a_flamegraph_is_written_here_and_the_recording_to_the_cache(target, tmp_path):
    done = rbsample("record", "-p", target.pid, "-d", 0.6)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    (svg,) = tmp_path.glob("rbsample-*.svg")
    (raw,) = tmp_path.glob("cache/rbsample/rbsample-*.raw")
    assert "Object#spin" in "".join(ElementTree.parse(svg).getroot().itertext())
    assert f"Wrote flamegraph to {svg.name}\nWrote the raw recording to {raw}\n" in done.stderr

    closing = re.search(
        r"Sampled (\d+) times in .*, at ([\d.]+) Hz of 99: \d+ late.*, \d+ unreadable", done.stderr
    )
    profile = load([raw])
    assert int(closing[1]) == profile.counters[TICKS] > 0
    assert float(closing[2]) == pytest.approx(int(closing[1]) / profile.duration_ns * 1e9, abs=0.1)
    assert done.stderr.count("Object#spin") == 1, "one plain summary"
    assert "\x1b" not in done.stderr


def test_rbspys_flags_work_unchanged(ruby, tmp_path):
    done = rbsample(
        *("record", "--file", "out", "--format", "summary_by_line", "--raw-file", "raw.gz", "--rate", 200),
        *("--duration", 30, "--silent", "--flame-min-width", 0.5, "--nonblocking", "--no-drop-root"),
        *("--subprocesses", "--force-version", ruby.version, "--on-cpu", "--", ruby.path, "-e"),
        "def count() i = 0; i += 1 while i < 30_000_000 end; count",
    )
    assert done.returncode == 0, done.stderr
    assert "Object#count" in (tmp_path / "out").read_text()
    assert "Object#count" not in done.stderr


def test_filters_shape_the_output_and_leave_the_recording_whole(target):
    done = rbsample(
        *("record", "-p", target.pid, "-d", 0.5, "--raw-file", "raw", "-o", "collapsed", "-f", "-"),
        *("--mode", "wall", "--ignore", "spin"),
    )
    assert "IO#gets" in done.stdout
    assert "Object#spin" not in done.stdout
    assert samples_in("raw")


def test_an_empty_profile_is_pointed_out(target):
    done = rbsample("record", "-p", target.pid, "-d", 1, "--focus", "no_such_method")
    assert done.returncode == 0
    assert "no sample passes" in done.stderr


def test_a_filter_that_matches_only_waiting_threads_points_to_wall_mode(target):
    done = rbsample("record", "-p", target.pid, "-d", 0.3, "--focus", "IO#gets")
    assert "--mode wall counts waiting threads too" in done.stderr


def test_html_shows_the_source_of_a_command_that_has_exited(ruby, tmp_path):
    (tmp_path / "job.rb").write_text("def nap\n  sleep 0.8 # remarkable\nend\nnap\n")
    done = rbsample("record", "-f", "out.html", "--", ruby.path, "--disable-gems", "job.rb")
    assert done.returncode == 0, done.stderr
    packed = re.search('<script id="profile".*?>(.*?)<', (tmp_path / "out.html").read_text())[1]
    assert b"remarkable" in zlib.decompress(base64.b64decode(packed))


def test_the_recording_can_be_piped_or_thrown_away(target, tmp_path):
    record = ("record", "-p", target.pid, "-d", 0.3, "-f", "out.collapsed", "--raw-file")
    (tmp_path / "piped").write_bytes(rbsample(*record, "-", text=False).stdout)
    assert samples_in("piped") >= samples_in("out.collapsed") > 0
    os.unlink("out.collapsed")
    assert rbsample(*record, os.devnull).returncode == 0
    assert samples_in("out.collapsed")


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name
)
def test_a_signal_writes_the_full_output(start, target, tmp_path, number):
    recording = Recording(start, tmp_path, "-p", target.pid, "--mode", "wall")
    seen = recording.await_samples()
    assert recording.stop(number) == 0
    assert samples_in(recording.output) == samples_in(recording.raw) >= seen
    assert load([recording.raw]).notes == []
    assert target.process.poll() is None


def test_under_nohup_a_hangup_is_ignored(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, prefix=[tool("nohup")])
    recording.await_samples()
    recording.process.send_signal(signal.SIGHUP)
    target.tell("later")
    recording.await_samples("Object#later")
    assert recording.stop() == 0


def test_sigusr1_writes_the_profile_so_far_and_recording_goes_on(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid)
    recording.await_samples()
    recording.process.send_signal(signal.SIGUSR1)
    until(lambda: "Wrote the profile so far" in recording.messages)
    assert samples_in(recording.output)
    target.tell("later")
    recording.await_samples("Object#later")
    assert not samples_in(recording.output, "Object#later")
    assert recording.stop() == 0
    assert samples_in(recording.output, "Object#later")


def test_the_summary_is_live_on_a_terminal(start, target):
    screen, terminal = os.openpty()
    subprocess.run([tool("stty"), "rows", "24", "cols", "80"], stdin=terminal, check=True)
    command = [tool("setsid"), "--ctty", *RBSAMPLE, "record", "-p", str(target.pid)]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as recorder:
        try:
            shown = b""
            while shown.count(b"Object#spin") < 2:
                shown += os.read(screen, 65536)
            os.write(screen, b"\x03")
            while b"Wrote flamegraph" not in shown:
                shown += os.read(screen, 65536)
            assert recorder.wait(60) == 0
        finally:
            recorder.kill()
            os.close(screen)
            os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to sample"),
        ("-p 4194304 ruby", "Give only one"),
        ("-p 0", "not a process id"),
        ("-p puma", "not a process id"),
        ("-r 0 COMMAND", "not a rate from"),
        ("-r nan COMMAND", "not a rate from"),
        ("-r 1e9 COMMAND", "not a rate from"),
        ("-d -1 COMMAND", "not a number of seconds"),
        ("--force-version new COMMAND", "not a Ruby version"),
        ("ruby -e 1", "put -- before the command"),
        ("-o out.svg COMMAND", "-f is the file and -o is the format"),
        ("-f collapsed COMMAND", "-f is the file and -o is the format"),
        ("-o pie COMMAND", "no format 'pie'"),
        ("-f nowhere/out.svg COMMAND", "can't write nowhere/out.svg: No such file"),
        ("--raw-file . COMMAND", "can't write .: Is a directory"),
        ("-f same --raw-file ./same COMMAND", "Give each its own name"),
        ("--focus ( COMMAND", "not a regular expression"),
        ("--by-tag job COMMAND", "Add --tag job"),
        ("-p 4194304 --follow-daemons", "--follow-daemons needs a command"),
        ("-p 4194304 --terminate", "--terminate needs a command"),
        ("--rotate 5 -f %H/../x.svg COMMAND", "has .. after a time field"),
        ("--keep 2 COMMAND", "--keep needs --rotate"),
        ("--rotate 0 COMMAND", "not a number of seconds"),
        ("--rotate 5 -f - COMMAND", "can't be written to standard output"),
        ("--rotate 5 -f nowhere/%H.svg COMMAND", "No such file"),
        ("--service shop COMMAND", "need --upload"),
        ("--upload http://localhost COMMAND", "needs --service"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, arguments, message):
    done = rbsample("record", *arguments.replace("COMMAND", "-- touch ran").split())
    assert done.returncode in (1, 2)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_target_that_is_no_ruby_leaves_earlier_files_alone(start, tmp_path):
    for name in ("out.svg", "out.raw"):
        (tmp_path / name).write_text("earlier")
    cat = start("cat")
    gone = start("true")
    gone.process.wait()
    for pid, message in ((cat.pid, "not a Ruby"), (gone.pid, "no process")):
        done = rbsample("record", "-p", pid, "-f", "out.svg", "--raw-file", "out.raw")
        assert done.returncode == 1
        assert message in done.stderr
    assert [(tmp_path / name).read_text() for name in ("out.svg", "out.raw")] == ["earlier"] * 2
