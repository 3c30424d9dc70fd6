"""Files that Debian's stackprof makes, against its own reader."""

import json
from pathlib import Path

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.tables import Table
from rbsample.profile.frames import Kind
from rbsample.profile.io.foreign.marshal import unmarshal
from rbsample.profile.io.loading import load
from tests.support.readers import run
from tests.support.tools import missing

FIXTURES = Path(__file__).parent / "fixtures"
RUBY = "/usr/bin/ruby"
RECORD = """
load ARGV[0]
mode, raw, path = ARGV[1].to_sym, ARGV[2] == "True", ARGV[3]
interval = mode == :object ? 50 : 1000
cpu = -> { Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) }
enough = cpu.call + 0.25 # on a busy machine, the clock on the wall promises no samples of CPU time
result = StackProf.run(mode: mode, raw: raw, interval: interval, metadata: {at: Time.now}) do
  work while cpu.call < enough
end
File.binwrite(path, path.end_with?(".json") ? JSON.generate(result) : Marshal.dump(result))
frames = StackProf::Report.new(result).frames.values
puts JSON.generate(frames.map { |frame| frame.values_at(:name, :samples, :total_samples) })
"""


def ruby(*arguments):
    if not list(Path("/usr/lib").glob("*/rubygems-integration/*/gems/stackprof-*")):
        missing("Debian's ruby-stackprof")
    return run(RUBY, "-rstackprof", "-rjson", "-e", *arguments)


@pytest.mark.parametrize(
    ("mode", "raw", "name"),
    [
        ("wall", True, "a.dump"),
        ("cpu", True, "a.json"),
        ("object", True, "a.dump"),
        ("wall", False, "a.json"),
    ],
)
def test_samples_agree(tmp_path, mode, raw, name):
    theirs = json.loads(ruby(RECORD, FIXTURES / "program.rb", mode, raw, tmp_path / name))
    profile = load([tmp_path / name])
    rows = Table(profile.stacks, profile.runs).rows()
    assert sum(own for _, own, _ in theirs) > 10
    for method, own, total in theirs:
        if [each[0] for each in theirs].count(method) > 1:  # <main>, which Ruby has two of
            continue
        assert sum(row.self_samples for row in rows if row.frame.name == method) == own
        assert not raw or sum(row.total_samples for row in rows if row.frame.name == method) == total
    assert bool(profile.notes) == (mode == "object" or not raw)


def test_a_dump_reads_like_its_json():
    dump, text = (load([FIXTURES / name]) for name in ("stackprof.dump", "stackprof.json"))
    assert (dump.stacks.frames, list(dump.runs)) == (text.stacks.frames, list(text.runs))
    kinds = {frame.name: frame.kind for frame in dump.stacks.frames}
    assert (kinds["Kernel#sleep"], kinds["(sweeping)"]) == (Kind.C_METHOD, Kind.GC)
    assert dump.duration_ns == pytest.approx(1e8, rel=0.05)


def test_marshal_gives_data_and_no_object(tmp_path):
    values = """
    Point = Struct.new(:x); loop_ = []; loop_ << loop_; s = "größe"
    data = [0, 122, 123, -124, -257, 2**30, -2**64, 1.5, s, s, :a, :a, :é, {a: nil}, Hash.new(0), true]
    File.binwrite(ARGV[0], Marshal.dump([Object.new, Point.new(1), Time.now, /x/, 1..2, 1r, loop_, data]))
    """
    ruby(f"# encoding: utf-8\n{values}", tmp_path / "a.dump")
    *objects, cycle, data = unmarshal((tmp_path / "a.dump").read_bytes())
    assert (objects, cycle) == ([None] * 6, [None])
    numbers = [0, 122, 123, -124, -257, 2**30, -(2**64), 1.5]
    assert data == [*numbers, "größe", "größe", "a", "a", "é", {"a": None}, {}, True]


@pytest.mark.parametrize("data", [b"[\x06" * 100_000, b"[\x04\xff\xff\xff\x7f", b"o:\x06A\x00", b"@\x7f"])
def test_a_dump_of_something_else_is_refused(tmp_path, data):
    (tmp_path / "a.dump").write_bytes(b"\x04\x08" + data)
    with pytest.raises(RecordingError):
        load([tmp_path / "a.dump"])
