import gzip

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Kind
from rbsample.profile.io import streams
from rbsample.profile.io.foreign.collapsed import frame_from_text
from rbsample.profile.io.loading import load
from tests.support.profiles import counts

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


@pytest.mark.parametrize(
    "line", ["a;b", "a;b x", "a;b 1.5", "a;b -3", "a;b 1,234", "a;b 1 234", "a 99999999999", "12"]
)
def test_a_malformed_line_is_named(loaded, line):
    with pytest.raises(RecordingError, match=r"stacks: line 4: "):
        loaded(f"{TEXT}\r\n{line}\n".encode())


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
