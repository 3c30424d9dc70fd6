"""Whatever a file holds, it is either refused with a reason or good for every format."""

import gzip
import io
import json
import random
import struct
import zlib
from pathlib import Path

import pytest

from rbsample.errors import RecordingError
from rbsample.formats.registry import FORMATS
from rbsample.formats.text.diff import DiffReport
from rbsample.formats.viewer import diff_flamegraph
from rbsample.profile.analysis.diff.comparison import Comparison
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from rbsample.profile.io import limits
from rbsample.profile.io.batch_coding import encode
from rbsample.profile.io.loading import load
from rbsample.profile.modes import Mode
from tests.support.profiles import MAIN, add, as_batch, new_profile, render, save, shop

BATCH = encode(as_batch(shop()))
COLLAPSED = render(shop(), "collapsed")
SAMPLE = {
    "trace": [{"name": "work", "relative_path": "a.rb", "absolute_path": "/a.rb", "lineno": 3}] * 2,
    "pid": 12,
    "thread_id": 2**47,
    "time": {"secs_since_epoch": 1_700_000_001, "nanos_since_epoch": 5},
    "on_cpu": True,
}
RBSPY_HEADER = {"sample_rate": 99, "start_time": {"secs_since_epoch": 1_700_000_000, "nanos_since_epoch": 0}}
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**31,
    2**33 - 1,
    2**63 - 1,
    2**64,
    1e400,
    0.5,
    "",
    "\udc80\x1b",
    [],
    [[]],
    {},
]


def recording(content):
    return b"rbsample 1\n" + gzip.compress(content)


def rbspy(header, sample):
    lines = (json.dumps(each, separators=(",", ":")) for each in (header, sample, SAMPLE))
    return "\n".join(["rbspy02", *lines, ""]).encode()


def flipped(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 1, 9])] = [
            chance.choice([0, 255, 10, 48, chance.randrange(256)])
        ]
    return bytes(data)


def retyped(chance, value):
    """`value` with one part replaced by something odd."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    value[key] = retyped(chance, value[key])
    return value


def retyped_batch(chance):
    size, stacks, runs = struct.unpack_from("<III", BATCH)
    tables = json.dumps(retyped(chance, json.loads(BATCH[12 : 12 + size]))).encode()
    return recording(struct.pack("<III", len(tables), stacks, runs) + tables + BATCH[12 + size :])


def retyped_json(chance, text):
    return json.dumps(retyped(chance, json.loads(text))).encode()


FOREIGN = Path(__file__).parent / "foreign" / "fixtures"
SPOILERS = {
    "recording's file": lambda chance: flipped(chance, recording(BATCH)[:-8]),
    "recording's bytes": lambda chance: recording(flipped(chance, BATCH)),
    "recording's columns": lambda chance: recording(BATCH[:-400] + flipped(chance, BATCH[-400:])),
    "recording's values": retyped_batch,
    "rbspy's bytes": lambda chance: flipped(chance, rbspy(RBSPY_HEADER, SAMPLE)),
    "rbspy's values": lambda chance: rbspy(RBSPY_HEADER, retyped(chance, SAMPLE)),
    "rbspy's header": lambda chance: rbspy(retyped(chance, RBSPY_HEADER), SAMPLE),
    "collapsed bytes": lambda chance: flipped(chance, COLLAPSED),
    "pprof's bytes": lambda chance: flipped(chance, gzip.decompress(render(shop(), "pprof"))),
    "stackprof's bytes": lambda chance: flipped(chance, (FOREIGN / "stackprof.dump").read_bytes()),
    "stackprof's values": lambda chance: retyped_json(chance, (FOREIGN / "stackprof.json").read_bytes()),
    "vernier's values": lambda chance: retyped_json(chance, (FOREIGN / "vernier.json").read_bytes()),
    "speedscope's values": lambda chance: retyped_json(chance, render(shop(), "speedscope")),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_spoiled_files(tmp_path, spoiler):
    path, outcomes = tmp_path / "input", set()
    for seed in range(80):
        path.write_bytes(SPOILERS[spoiler](random.Random(seed)))
        try:
            profile = load([path, path], keep_times=seed % 2)
        except RecordingError as error:
            assert str(error).replace("\n", "").isprintable()
            outcomes.add("refused")
            continue
        outcomes.add("read")
        for name in FORMATS:
            render(profile, name, Selection(mode=Mode.WALL, by_thread=seed % 3 == 0))
        comparison = Comparison(profile, shop())
        diff_flamegraph.write(comparison, ("a", "b"), io.BytesIO(), 0)
        report = DiffReport(comparison, ("a", "b"), 50, fail_over=1)
        assert "".join([*report.text(), *report.markdown()]).isprintable()
    assert outcomes == ({"read"} if spoiler == "collapsed bytes" else {"read", "refused"})  # it skips a line


def bomb(start, filler, megabytes=2000):
    """A gzip stream, made quickly by repeating one compressed megabyte."""
    deflater = zlib.compressobj(9, zlib.DEFLATED, 31)
    head = deflater.compress(start) + deflater.flush(zlib.Z_FULL_FLUSH)
    return (
        head
        + (deflater.compress(filler * (2**20 // len(filler))) + deflater.flush(zlib.Z_FULL_FLUSH)) * megabytes
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: bomb(b"a 1\n", b"\n"),
        lambda: bomb(b"", b"a 1\n"),
        lambda: bomb(b"rbspy02\n", b"x"),
        lambda: gzip.compress(b"a 1\n") + gzip.compress(b" " * 2**20 + b"\n") * 2000,
        lambda: gzip.compress(b"rbsample 1\n" + bomb(struct.pack("<III", 2**25, 0, 0), b" ")),
        lambda: b"rbsample 1\n" + bomb(b"", struct.pack("<III", 2, 0, 0) + b"{}"),
        lambda: b"rbsample 1\n" + bomb(struct.pack("<III", 2**31, 0, 0), b"x"),
        lambda: b"rbsample 1\n" + bomb(struct.pack("<III", 2, 0, 2**31), b"\0"),
        lambda: b"x" * (limits.LINE.most + 1),
        lambda: b"a;" * limits.DEPTH.most + b"a 1\n",
        lambda: bomb(b'{"mode":', b" "),
    ],
)
def test_past_a_limit_comes_a_refusal(tmp_path, make):
    (tmp_path / "input").write_bytes(make())
    with pytest.raises(RecordingError, match="past the limit of"):
        load([tmp_path / "input"], keep_times=False)


def test_one_unchanging_stack_is_no_bomb(tmp_path):
    line = json.dumps({**SAMPLE, "trace": SAMPLE["trace"] * 2000}, separators=(",", ":")).encode() + b"\n"
    (tmp_path / "input").write_bytes(gzip.compress(b"rbspy01\n" + line * 200))
    assert sum(load([tmp_path / "input"]).runs.samples) == 200


def test_a_stack_deeper_than_ruby_allows_goes_into_every_format(tmp_path):
    frames = [MAIN, *[Frame("again", "x.rb", 1)] * 15_000]
    profile = load([save(tmp_path / "deep", add(new_profile(), frames))])
    written = {name: render(profile, name) for name in FORMATS}
    assert written["collapsed"].count(b";again") == 15_000
    assert b"100.00   100.00  again" in written["summary"]
