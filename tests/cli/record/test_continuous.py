"""--rotate, --keep and --upload."""

import os
import re
import signal
from itertools import pairwise

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.model import TICKS
from tests.support.pyroscope import PyroscopeServer
from tests.support.recording import Recording, samples_in, spinner, until
from tests.support.tools import rbsample


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def target(start, ruby):
    return spinner(start, ruby)


def ticks_told(messages):
    return int(re.search(r"Sampled (\d+) times", messages)[1])


def test_periods_follow_each_other_with_no_gap(start, target, tmp_path):
    recording = Recording(start, tmp_path, "-p", target.pid, "--rotate", 1, "-d", 2.5, "--mode", "wall")
    assert recording.wait() == 0
    raws, outputs = sorted(tmp_path.glob("out-*.raw")), sorted(tmp_path.glob("out-*.collapsed"))
    assert len(raws) == 3
    assert [samples_in(path) for path in outputs] == [samples_in(path) for path in raws]
    periods = [load([path]) for path in raws]
    for period, following in pairwise(periods):
        end = period.header.start_unix_ns + period.duration_ns
        assert following.header.start_unix_ns == pytest.approx(end, abs=5e6)
    assert sum(period.counters[TICKS] for period in periods) == ticks_told(recording.messages)
    assert f"Wrote 3 periods, the last to {outputs[-1]}" in recording.messages


def test_keep_leaves_the_newest_and_no_litter(target, tmp_path):
    done = rbsample(
        "record", "-p", target.pid, "--rotate", 1, "--keep", 2, "-d", 2.5, "-f", "%Y/app-%H%M%S.svg"
    )
    assert done.returncode == 0, done.stderr
    written = re.findall(r"\S+\.svg", done.stderr)
    left = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) == 3
    assert sorted(left) == sorted(written[1:])


@pytest.mark.parametrize(("file", "raw_file"), [("kept", os.devnull), (os.devnull, "kept")])
def test_either_kind_of_file_can_be_done_without(target, tmp_path, file, raw_file):
    done = rbsample("record", "-p", target.pid, "--rotate", 1, "-d", 0.2, "-f", file, "--raw-file", raw_file)
    assert done.returncode == 0, done.stderr
    assert [path.name[:5] for path in tmp_path.rglob("*") if path.is_file()] == ["kept-"]


def test_a_period_that_cannot_be_written_does_not_end_the_recording(start, target, tmp_path):
    (folder := tmp_path / "profiles").mkdir()
    recording = Recording(start, tmp_path, "-p", target.pid, "--rotate", 1, "-f", folder / "app.collapsed")
    until(lambda: "Recording" in recording.messages)
    folder.rename("moved")
    until(lambda: "No such file" in recording.messages)
    folder.mkdir()
    assert samples_in(until(lambda: list(folder.glob("app-*")))[0])
    assert recording.stop() == 1


def test_each_period_is_uploaded_and_no_file_is_left(target, tmp_path):
    names = ("PYROSCOPE_BASIC_AUTH_USER", "PYROSCOPE_BASIC_AUTH_PASSWORD", "PYROSCOPE_TENANT_ID")
    secrets = ("account-7", "open-sesame", "team-9")
    with PyroscopeServer(*secrets, failures=[503]) as server:
        done = rbsample(
            *("record", "-p", target.pid, "--rotate", 1, "-d", 1.7, "--upload", server.url),
            *("--service", "shop", "--label", "env=test"),
            env=os.environ | dict(zip(names, secrets, strict=True)),
        )
    assert done.returncode == 0, done.stderr
    assert f"Uploaded 2 profiles to {server.url}/ingest; 0 dropped." in done.stderr
    assert not any(secret in done.stderr for secret in (*secrets, server.authorization))
    periods = list(server.ingested.queue)
    assert [(period.service, period.labels) for period in periods] == [("shop", {"env": "test"})] * 2
    assert all("Object#spin" in period.text for period in periods)
    assert sum(period.samples for period in periods) == pytest.approx(ticks_told(done.stderr), rel=0.1)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_hung_server_holds_up_neither_sampling_nor_files_nor_the_end(start, target, tmp_path):
    with PyroscopeServer() as server:
        server.open.clear()
        upload = ("--upload", server.url, "--service", "shop")
        recording = Recording(start, tmp_path, "-p", target.pid, "--rotate", 1, *upload)
        server.requests.get(timeout=60)
        target.tell("later")
        until(lambda: any(samples_in(path, "Object#later") for path in tmp_path.glob("out-*.collapsed")))
        assert recording.stop(signal.SIGTERM) == 1
    written = len(list(tmp_path.glob("out-*.collapsed")))
    assert f"Uploaded 0 profiles to {server.url}/ingest; {written} dropped." in recording.messages
