import gzip

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Kind
from rbsample.profile.io import streams
from rbsample.profile.io.foreign.collapsed import frame_from_text
from rbsample.profile.io.loading import load
from tests.support.profiles import counts, render

TEXT = "<main> - a.rb:1;größe - a.rb:5 30\n<main> - a.rb:1;sleep [c function] - (unknown) 12\n"


@pytest.fixture
def loaded(tmp_path):
    def loaded(data, *selection):
        (tmp_path / "stacks").write_bytes(data)
        return load([tmp_path / "stacks"], *selection)

    return loaded


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.rstrip().encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", " \r\n\r\n  \n")).encode(),
        TEXT.replace(" 30", "\t30.0").encode(),
        f"# made on Monday\n{TEXT}unused 0\n".encode(),
        b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    ],
)
def test_as_people_save_it(loaded, data, compress):
    assert counts(loaded(compress(data))) == {"<main>;größe": 30, "<main>;sleep": 12}


def test_other_encodings_stay_readable(loaded):
    assert r"<main>;gr\xf6\xdfe" in counts(loaded(TEXT.encode("latin-1")))


@pytest.mark.parametrize("line", ["a;b", "a;b x", "a;b -3", "a;b 1,234", "a;b 1 234", "12"])
def test_a_stray_line_is_skipped_and_named(loaded, line):
    profile = loaded(f"{TEXT}\r\n{line}\n".encode())
    assert sum(profile.runs.samples) == 42
    assert "stacks: skipped 1 line that is no stack; line 4: " in profile.notes[0]
    with pytest.raises(RecordingError, match=r"stacks: line 2: "):
        loaded(f"a 1\n{line}\n{line}\n".encode())


def test_a_comment_is_no_stack_but_a_nameless_class_is(loaded):
    profile = loaded(b"#pid 4242\n#<Class:0x01>#run 3\n#odd;b 2\n")
    assert (counts(profile), profile.notes) == ({"#<Class:0x01>#run": 3, "#odd;b": 2}, [])


@pytest.mark.parametrize("keep_times", [True, False])
@pytest.mark.parametrize(
    ("weights", "samples"),
    [
        (("12.5", "37.5"), (125, 375)),
        (("0.004", "0.012"), (4, 12)),
        (("4000000000", "12000000000"), (4 * 10**9, 12 * 10**9)),
        (("3600000000000", "10800000000000"), (36 * 10**11, 108 * 10**11)),
        (("1000000000000000000", "3000000000000000000"), (10**13, 3 * 10**13)),
    ],
)
def test_any_weight_that_flamegraph_pl_draws(loaded, weights, samples, keep_times):
    profile = loaded("a {}\nb {}\n".format(*weights).encode(), Selection(), keep_times)
    assert counts(profile) == dict(zip("ab", samples, strict=True))
    assert render(profile, "summary").decode().split()[5::3] == ["75.00", "25.00"]
    assert bool(profile.notes) == (str(samples[0]) != weights[0])


def test_files_of_unlike_weights_are_not_merged_wrongly(tmp_path):
    (tmp_path / "a").write_text("a 5000000000\n")
    (tmp_path / "b").write_text("b 50000000000\n")
    with pytest.raises(RecordingError, match="cat A B"):
        load([tmp_path / "a", tmp_path / "b"])


def test_lines_are_numbered_alike_however_the_chunks_fall():
    data = b"a\r\n\r\nb\rc\n\nd"
    for at in range(1, len(data)):
        found = streams.lines(streams.Stream([data[:at], data[at:]]))
        assert [(number, line.strip()) for number, line in found] == [
            (1, b"a"),
            (3, b"b"),
            (4, b"c"),
            (6, b"d"),
        ]


def test_half_a_count_at_the_end_of_a_cut_gzip_is_not_believed(loaded):
    profile = loaded(gzip.compress(TEXT.encode(), compresslevel=0)[: -8 - len("2\n")])
    assert counts(profile) == {"<main>;größe": 30}
    assert "cut short" in profile.notes[0]


def test_it_has_no_times_to_cut_by(loaded):
    with pytest.raises(RecordingError, match="no times"):
        loaded(TEXT.encode(), Selection(to_seconds=1))


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Foo#- - /a - b/c.rb:7", ("Foo#-", "/a - b/c.rb", 7, Kind.RUBY)),
        ("Kernel#sleep [c function] - (unknown)", ("Kernel#sleep", "", 0, Kind.C_METHOD)),
        ("hot_leaf [native] - ext.c:12", ("hot_leaf", "ext.c", 12, Kind.NATIVE)),
        ("(garbage collection)", ("(garbage collection)", "", 0, Kind.GC)),
        ("(unreadable)", ("(unreadable)", "", 0, Kind.MARKER)),
        ("work (job.py:3)", ("work (job.py:3)", "", 0, Kind.RUBY)),
    ],
)
def test_frames(text, fields):
    assert frame_from_text(text)[:4] == fields
