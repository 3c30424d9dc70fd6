"""A file from ObjectSpace.dump_all gives the answers that its process does."""

import gzip
import json

import pytest

from tests.ruby.heap.dumps import hold_still, write_dump
from tests.support.scripts import on_rubies
from tests.support.tools import ROOT, rbsample

SESSIONS = """
ObjectSpace.trace_object_allocations_start
class Session; def initialize() @token = "hunter2\\xff\\"" * 100 end; end
class Guest < Session; end
module Cache; STORE = { all: [] }; end
ENV["COUNT"].to_i.times { Cache::STORE[:all] << Session.new }
$guest = Guest.new.extend(Comparable)
"""
SMALL = ROOT / "tests" / "ruby" / "heap" / "small_dump.json"


@pytest.fixture
def dumping(start, every_ruby, tmp_path, monkeypatch):
    def dumping(count):
        monkeypatch.setenv("COUNT", str(count))
        (tmp_path / "app.rb").write_text(SESSIONS)
        return hold_still(start, every_ruby, tmp_path / "app.rb", tmp_path / f"{count}.json")

    return dumping


@on_rubies("2.7.2", "debian", "4.0.6")
def test_the_census_growth_and_retainers(dumping, every_ruby, heap, tmp_path):
    write_dump(dumping(1000))
    process = dumping(3000)
    live, held = heap("-p", process.pid), heap("-p", process.pid, "--retainers", "Session")
    write_dump(process)
    before, after = tmp_path / "1000.json", tmp_path / "3000.json"

    census = heap(after)
    for name in ("Session", "Guest", "Regexp", "Module"):
        ours, theirs = (
            next(row for row in each["classes"] if row["name"] == name) for each in (live, census)
        )
        assert theirs["count"] == ours["count"]
    site = census["sites"][0]
    assert (site["place"], site["name"]) == (f"{tmp_path}/app.rb:3", "String")

    retainers = heap(after, "--retainers", "Session")
    path = retainers["paths"][0]
    assert path["steps"] == ["Cache constant or variable", "Hash entry", "Array[]", "Session"]
    assert path["count"] == 3000
    # A word on the machine's stack may share one Session's String, in either reading.
    assert abs(path["bytes"] - held["paths"][0]["bytes"]) < 2000
    assert retainers["count"] == 3000 + (every_ruby.series >= (3, 1))  # older dumps name no superclass
    assert (retainers["sites"][0]["place"], retainers["sites"][0]["count"]) == (f"{tmp_path}/app.rb:6", 3000)

    growth = heap(before, after)
    assert {row["name"]: row["count"] for row in growth["classes"]}["Session"] == 2000
    assert growth["verdict"]["holder"]["steps"] == path["steps"]
    assert growth["sites"][0]["count"] == 2000
    texts = [rbsample("heap", *each).stdout for each in ([after], [before, after], [after, "-o", "-"])]
    assert all(text and "hunter2" not in text for text in texts)


@on_rubies("2.3.3")
def test_one_from_a_ruby_whose_heap_can_t_be_read_live(dumping, heap, tmp_path):
    write_dump(dumping(1000))
    assert heap(tmp_path / "1000.json", "--retainers", "Session")["paths"][0]["count"] == 1000


def test_garbage_has_no_path_even_if_its_class_has_a_name(heap):
    retainers = heap(SMALL, "--retainers", "Session")
    assert [(each["count"], each["bytes"], each["shared_bytes"]) for each in retainers["paths"]] == [
        (2, 1080, 500)
    ]
    assert retainers["no_path"]["count"] == 1


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: b"\xef\xbb\xbf\n" + data,
    ],
)
def test_as_people_save_it(heap, tmp_path, save):
    (tmp_path / "dump").write_bytes(save(SMALL.read_bytes()))
    assert heap(tmp_path / "dump") == heap(SMALL)


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ('{"address":"0x9', "cut short"),
        *(
            (json.dumps({"address": "0x900", "type": "OBJECT"} | fields) + "\n", "1 of the dump's lines")
            for fields in (
                {"memsize": -1},
                {"memsize": 1.5},
                {"references": [1]},
                {"class": "0x" + "f" * 20},
                {"file": [1]},
                {"type": []},
            )
        ),
    ],
)
def test_what_can_t_be_read_is_counted(heap, tmp_path, line, note):
    (tmp_path / "dump").write_text(SMALL.read_text() + line)
    census = heap(tmp_path / "dump")
    assert note in census["notes"][0]
    assert census["classes"] == heap(SMALL)["classes"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (SMALL.read_text() * 2, [], "two dumps are in one file"),
        (SMALL.read_text().partition("\n")[0], [], "it has no objects"),
        (SMALL.read_text(), ["--max-memory", 10], "the limit of 10 MB"),
    ],
    ids=["twice", "only a root", "too large"],
)
def test_a_refusal(tmp_path, text, flags, message):
    (tmp_path / "dump").write_text(text)
    done = rbsample("heap", tmp_path / "dump", *flags)
    assert (done.returncode, message in done.stderr) == (1, True)
