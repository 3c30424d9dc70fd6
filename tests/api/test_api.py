import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import rbsample
from tests.support import profiles
from tests.support.recording import samples_in, spinner
from tests.support.tools import ROOT

MANUAL = (ROOT / "docs" / "api.md").read_text()

PARKED = """
def nap() sleep end
worker = Thread.new { Thread.current.name = "worker"; Thread.current[:job] = "export"; nap }
Thread.pass until worker.stop?
puts "ready"; $stdout.flush
worker.join
"""


@pytest.fixture
def parked(start, ruby):
    program = start(ruby.path, "--disable-gems", "-e", PARKED)
    program.line()
    return program


def test_a_snapshot(parked):
    main, worker = rbsample.snapshot(parked.pid)
    assert (main.pid, main.tid) == (parked.pid, parked.pid)
    assert (worker.name, worker.state) == ("worker", "blocked")
    assert worker.frames == (
        rbsample.Frame(name="Kernel#sleep", path="", line=0, kind="c"),
        rbsample.Frame(name="Object#nap", path="-e", line=2, kind="ruby"),
        rbsample.Frame(name="block in <main>", path="-e", line=3, kind="ruby"),
    )


def test_samples_come_until_sampling_is_stopped(parked):
    with rbsample.attach(parked.pid, tags=["job"]) as sampler:
        sample = next(sample for sample in sampler.samples("wall") if "job" in sample.tags)
        sampler.stop()
        rest = sampler.record()
    assert sample.tags == {"job": "export", "waits_on": "sleep"}
    assert sample.thread == rbsample.snapshot(parked.pid)[1]
    assert sample.duration >= sample.count / 99 * 0.99
    assert all(later.start > sample.start for later in rest.samples("wall"))


def test_a_recording_can_be_taken_after_the_block_and_written(start, ruby, tmp_path):
    with rbsample.attach(spinner(start, ruby).pid, rate=200) as sampler:
        next(sampler.samples())
        subprocess.run(["sleep", "0.2"])  # the work
    recording = sampler.record()
    recording.write(tmp_path / "out", format="collapsed")
    counted = sum(s.count for s in recording.samples() if "Object#spin" in (f.name for f in s.thread.frames))
    assert samples_in(tmp_path / "out") == counted > 0


def test_loading_joins_files_and_modes_filter(tmp_path):
    raw = profiles.save(tmp_path / "shop.raw", profiles.shop())
    recording = rbsample.load(raw, str(raw))
    assert recording.duration == 2
    assert sum(sample.count for sample in recording.samples()) == 200
    assert sum(sample.duration for sample in recording.samples("wall")) == pytest.approx(6)
    recording.write(tmp_path / "shop.svg")
    assert "Order#total" in "".join(ElementTree.parse(tmp_path / "shop.svg").getroot().itertext())


def test_a_recording_tells_of_a_process_that_died_and_of_its_request(tmp_path):
    recording = rbsample.load(profiles.save(tmp_path / "killed.raw", profiles.killed()))
    (request,), (process,) = recording.operations(), recording.processes()
    assert (request.name, request.pid, request.duration, request.cut_off) == ("orders#export", 100, 0.5, True)
    assert (process.pid, process.start, process.end) == (100, 0, 0.5)


def test_mistakes_raise_our_error(parked, start, tmp_path):
    recording = rbsample.load(profiles.save(tmp_path / "shop.raw", profiles.shop()))
    mistakes = {
        "not a Ruby": lambda: rbsample.snapshot(start("cat").pid),
        "rate must be": lambda: rbsample.attach(parked.pid, rate=0),
        "duration must be": lambda: rbsample.attach(parked.pid, duration=-1),
        "has not started": lambda: rbsample.attach(parked.pid).record(),
        "No such file": lambda: rbsample.load(tmp_path / "absent"),
        "no mode": lambda: recording.samples("idle"),
        "no format": lambda: recording.write(tmp_path / "out", format="pie"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(rbsample.RbsampleError, match=message):
            mistake()


def test_every_public_name_is_documented():
    for name in rbsample.__all__:
        assert getattr(rbsample, name).__doc__
        assert f"`{name}" in MANUAL
    assert not hasattr(rbsample, "public_frame")


def test_the_manuals_examples_run(start, ruby, tmp_path):
    profiles.save(tmp_path / "app.raw", profiles.shop())
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    script = "\n".join([f"pid = {spinner(start, ruby).pid}", *examples])
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Object#spin" in done.stdout
    assert "0.10 s of 1.00 s in GC" in done.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"app.raw", "profile.svg", "waits.txt", "app.pb.gz"}
