"""Saved censuses: each version still opens, and a file that is none gets a message."""

import json
from pathlib import Path

import pytest

from rbsample.cli.heap_inputs import load
from rbsample.cli.main import main
from rbsample.errors import RecordingError
from rbsample.formats.heap.documents import census_json
from tests.support.scripts import script

BEFORE, AFTER = (
    Path(__file__).with_name("fixtures") / f"version1-{when}.json" for when in ("before", "after")
)
VERSION_2 = BEFORE.with_name("version2.json")


@pytest.fixture
def heap(capfd):
    def heap(*arguments, status=0):
        assert main(["heap", *map(str, arguments)]) == status
        return "".join(capfd.readouterr())

    return heap


def changed(path, tmp_path, **fields):
    copy = tmp_path / path.name
    copy.write_text(json.dumps(json.loads(path.read_text()) | fields))
    return copy


def load_census(path):
    return load(path, None)


def test_version_1_opens_whole():
    old, new = json.loads(BEFORE.read_text()), json.loads(census_json(load_census(str(BEFORE))))
    for row in old["classes"] + old["internal"]:
        row["c_bytes"] = 0
    assert new == old | {"version": 2, "division": None, "malloc": None, "reachable": None, "sites": []}


def test_version_2_opens_whole():
    assert json.loads(census_json(load_census(str(VERSION_2)))) == json.loads(VERSION_2.read_text())


def test_version_1_is_compared_with_version_2_by_age_and_without_c_memory(heap):
    growth = json.loads(heap(AFTER, VERSION_2, "--json"))
    assert (growth["compared"], growth["verdict"]) == ("old objects", None)
    assert [row["count"] for row in growth["classes"] if row["name"] == "Session"] == [1000]
    assert not any(row["c_bytes"] for row in growth["classes"])


def test_a_census_as_text(heap):
    text = heap(AFTER)
    assert "78.1 KiB   8.8%    2,000  2,000  Session\n" in text
    assert "10.9 MiB  resident" in text
    assert "Class *" in text
    assert "* Only the slots count" in text


@pytest.mark.parametrize("files", [(BEFORE, AFTER), (AFTER, BEFORE)])
def test_two_are_compared_in_order_of_time(heap, files):
    text = heap(*files)
    assert "over 2.41 s: 4 collections, 4 major" in text
    assert ["+1,000", "+415", "+39.1", "KiB", "+16.2", "KiB", "2,000", "Session"] in map(
        str.split, text.splitlines()
    )


def test_without_collections_all_objects_are_compared(heap, tmp_path):
    after = changed(AFTER, tmp_path, gc=json.loads(BEFORE.read_text())["gc"])
    assert "garbage included" in heap(BEFORE, after)
    assert json.loads(heap(BEFORE, after, "--json"))["compared"] == "all objects"


def test_a_process_is_compared_with_its_saved_census(start, ruby, heap, tmp_path):
    source = """
    Kept = Class.new
    $kept = []
    loop { 4.times { GC.start }; puts 1; gets; 700.times { $kept << Kept.new } }
    """
    program = script(start, ruby, source)
    heap("-p", program.pid, "--save", tmp_path / "census.json")
    program.tell()
    program.line()
    first = json.loads(heap("-p", program.pid, tmp_path / "census.json", "--json"))["classes"][0]
    assert (first["name"], first["count"], first["bytes"]) == ("Kept", 700, 28_000)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_that_windows_saved(tmp_path, encoding):
    (tmp_path / "census.json").write_text(BEFORE.read_text(), encoding, newline="\r\n")
    assert load_census(str(tmp_path / "census.json")) == load_census(str(BEFORE))


def test_its_names_stay_text(heap, tmp_path):
    row = json.loads(BEFORE.read_text())["classes"][0] | {"name": "\x1b[2J\ud800"}
    assert "\\e[2J\\ud800" in heap(changed(BEFORE, tmp_path, classes=[row]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 3}, "a later release"),
        ({"format": "other"}, "JSON, but not a saved census"),
        ({"classes": [{"name": "A"}]}, "it lacks 'count'"),
        ({"classes": {}}, "damaged"),
        ({"reachable": {"classes": [], "holders": [{"parent": 0}]}}, "no path from a root"),
        ({"malloc": {"allocator": "glibc"}}, "it lacks 'total_bytes'"),
        ({"pid": -1}, "out of range"),
        ({"time": float("nan")}, "damaged"),
    ],
)
def test_a_damaged_one(tmp_path, fields, message):
    with pytest.raises(RecordingError, match=message):
        load_census(str(changed(BEFORE, tmp_path, **fields)))


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "it is empty"), (BEFORE.read_bytes()[:900], "not whole JSON"), (b"[" * 100_000, "not whole JSON")],
    ids=["empty", "cut short", "nested"],
)
def test_a_file_that_is_none(heap, tmp_path, data, message):
    (tmp_path / "census.json").write_bytes(data)
    assert message in heap(tmp_path / "census.json", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no heap to read"),
        ([BEFORE, "--watch", 1], "--watch needs a running process"),
        ([BEFORE, AFTER, AFTER], "only two"),
        ([BEFORE, "--retainers", "Session"], "A census has only counts"),
        ([BEFORE, "--save", "copy.json"], "--save needs -p or --core"),
    ],
)
def test_flags_that_do_not_go_together(heap, arguments, message):
    assert message in heap(*arguments, status=2)


def test_the_first_census_is_kept_if_the_process_dies_while_it_is_watched(start, ruby, heap, tmp_path):
    saved = tmp_path / "census.json"
    program = script(start, ruby, f'puts "ready"; sleep 0.01 until File.exist?("{saved}")')
    assert "exited" in heap("-p", program.pid, "--watch", 60, "--save", saved, status=1)
    assert load_census(str(saved)).pid == program.pid
