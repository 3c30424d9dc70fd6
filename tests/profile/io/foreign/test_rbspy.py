"""Files that rbspy itself recorded, rewritten into its older versions where it no longer writes them."""

import gzip
import json
import re
import subprocess

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.modes import Mode
from tests.support import readers
from tests.support.profiles import render
from tests.support.rubies import Program, find_ruby
from tests.support.tools import tool

SCRIPT = """
def größe(depth) = depth.zero? ? 2000.times.map(&:to_s).sort : größe(depth - 1)
define_method('odd "},{"name":') { größe(rand(5)) }
puts :ready; $stdout.flush
loop { send('odd "},{"name":'); sleep 0.001 }
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The lines of a raw file."""
    folder = tmp_path_factory.mktemp("rbspy")
    (folder / "script.rb").write_text(SCRIPT)
    rbspy = tool("rbspy")
    program = Program([find_ruby("3.3.6").path, folder / "script.rb"])
    try:
        program.line()
        flags = (
            "--nonblocking",
            "--silent",
            "-d",
            "1",
            "--raw-file",
            folder / "raw.gz",
            "-f",
            folder / "out.svg",
        )
        subprocess.run(
            [rbspy, "record", "-p", str(program.pid), *flags], check=True, capture_output=True, timeout=60
        )
    finally:
        program.end()
    return gzip.decompress((folder / "raw.gz").read_bytes()).splitlines(keepends=True)


def as_version(version, lines):
    if version == 2:
        return b"".join(lines)
    samples = [json.loads(line) for line in lines[2:]]
    samples[0]["trace"][-1]["lineno"] = 0
    samples[1]["trace"][-2]["lineno"] = None
    samples[2]["trace"][-2]["lineno"] = 2**32 - 1
    old = [
        {key: each[key] for key in ("trace", "pid", "thread_id")} if version else each["trace"]
        for each in samples
    ]
    return f"rbspy0{version}\n".encode() + "".join(f"{json.dumps(each)}\n" for each in old).encode()


def written(tmp_path, data):
    (tmp_path / "raw.gz").write_bytes(data)
    return tmp_path / "raw.gz"


@pytest.mark.parametrize("version", [0, 1, 2])
def test_collapsed_equals_rbspys_own(recorded, tmp_path, version):
    path = written(tmp_path, gzip.compress(as_version(version, recorded)))
    theirs = subprocess.check_output([tool("rbspy"), "report", "-i", path, "-f", "collapsed"], timeout=60)
    assert "größe" in theirs.decode()
    assert sorted(render(load([path]), "collapsed").splitlines()) == sorted(theirs.splitlines())


def test_rate_pid_times_and_cpu_are_kept(recorded, tmp_path):
    path = written(tmp_path, b"".join(recorded))
    header, samples = json.loads(recorded[1]), list(map(json.loads, recorded[2:]))
    profile = load([path])
    assert profile.header.period_ns == 10**9 // header["sample_rate"]
    assert [process.pid for process in profile.processes.values()] == [samples[0]["pid"]]
    last = samples[-1]["time"]["secs_since_epoch"] + samples[-1]["time"]["nanos_since_epoch"] / 1e9
    assert (profile.header.start_unix_ns + profile.runs.starts[-1]) / 1e9 == pytest.approx(last, abs=0.5)
    on_cpu = sum(sample["on_cpu"] is True for sample in samples)
    assert sum(load([path], Selection(mode=Mode.CPU)).runs.samples) == on_cpu


@pytest.mark.parametrize("gzipped", [True, False])
def test_a_truncated_file_gives_its_whole_samples(recorded, tmp_path, gzipped):
    data = b"".join(recorded[:6])
    profile = load([written(tmp_path, (gzip.compress(data, compresslevel=0) if gzipped else data)[:-40])])
    assert sum(profile.runs.samples) == 3
    assert "cut short" in profile.notes[0]


@pytest.mark.parametrize(
    "line",
    [b"{oops\n", b'{"trace":[{"name":1}],"pid":1}\n', b'{"trace":3}\n', b"[" * 99_999 + b"\n"],
    ids=len,
)
def test_a_malformed_line_is_named(recorded, tmp_path, line):
    with pytest.raises(RecordingError, match="line 5: "):
        load([written(tmp_path, b"".join([*recorded[:4], line, *recorded[4:]]))])


def test_a_newer_version_is_named(tmp_path):
    with pytest.raises(RecordingError, match="format 3 is newer"):
        load([written(tmp_path, gzip.compress(b"rbspy03\n"))])


def test_the_speedscope_and_pprof_files_that_rbspy_writes(recorded, tmp_path):
    raw = tmp_path / "raw.gz"
    raw.write_bytes(gzip.compress(b"".join(recorded)))
    for name in ("speedscope", "pprof"):
        command = [tool("rbspy"), "report", "-i", raw, "-f", name, "-o", tmp_path / name]
        subprocess.run(command, check=True, capture_output=True)
    profile, (thread,) = (
        load([tmp_path / "speedscope"]),
        json.loads((tmp_path / "speedscope").read_bytes())["profiles"],
    )
    assert [ns / 1e9 for ns in profile.runs.durations] == pytest.approx(
        list(filter(None, thread["weights"])), abs=1e-8
    )
    assert set(readers.expected(profile)[1]) == set(readers.expected(load([raw]))[1])
    top = subprocess.check_output(
        [tool("go"), "tool", "pprof", "-top", "-unit=ns", tmp_path / "pprof"], text=True
    )
    total = re.search(r"of (\d+)ns total", top)[1]
    assert sum(load([tmp_path / "pprof"]).runs.durations) == int(total)
