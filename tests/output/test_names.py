import os
import time
from pathlib import Path

import pytest

from rbsample.errors import OutputError, UsageError
from rbsample.output.names import Series

NOON = time.mktime((2030, 1, 2, 12, 0, 5, 0, 0, -1))


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_next(series, when):
    name = series.reserve(when)
    series.make_folders(name)
    Path(name).touch()
    series.release(name)
    return name


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("app-%H%M.svg", "app-1200.svg"),
        ("app.svg", "app-20300102-120005.svg"),
        ("app.pb.gz", "app-20300102-120005.pb.gz"),
        ("app.summary-by-line.txt", "app-20300102-120005.summary-by-line.txt"),
        ("app-1.2", "app-1.2-20300102-120005"),
        ("100%%.svg", "100%-20300102-120005.svg"),
        ("%Y/%m/%FT%T.svg", "2030/01/2030-01-02T12:00:05.svg"),
    ],
)
def test_names_carry_the_time(pattern, name):
    assert write_next(Series(pattern), NOON) == name


def test_no_period_takes_the_name_of_another():
    series = Series("app-%H.svg")
    assert write_next(series, NOON) == "app-12.svg"
    assert [series.reserve(NOON), series.reserve(NOON)] == ["app-12_2.svg", "app-12_3.svg"]


def test_keep_counts_what_an_earlier_run_left_and_spares_all_else():
    earlier = ["app[1]-1100.svg", "app[1]-0900_2.svg"]
    others = ["app[1]-best.svg", "app[1]-0900.svg.bak", "app[1]-09000.svg"]
    for age, name in enumerate(earlier + others):
        Path(name).touch()
        os.utime(name, (0, NOON - age))
    series = Series("app[1]-%H%M.svg", keep=2)
    first = write_next(series, NOON)
    assert sorted(os.listdir()) == sorted([*others, earlier[0], first])
    second = write_next(series, NOON + 60)
    assert sorted(os.listdir()) == sorted([*others, first, second])


def files_here():
    return sorted(str(path) for path in Path().rglob("*") if not path.is_dir())


@pytest.mark.parametrize("folder", ["X/", "./X/", ".//X/", "././/X//", "X/./", "X/../X/", "{cwd}//X/"])
@pytest.mark.parametrize("name", ["p.txt", "%Y//p-%S.txt"])
def test_every_spelling_of_a_folder_is_that_folder(tmp_path, folder, name):
    Path("X").mkdir()
    earlier = write_next(Series(f"X/{name}"), NOON - 1)
    latest = write_next(Series(folder.format(cwd=tmp_path) + name, keep=1), NOON)
    assert files_here() == [os.path.relpath(latest)]
    assert os.path.dirname(os.path.relpath(latest)) == os.path.dirname(earlier)


@pytest.mark.parametrize(
    ("pattern", "other"),
    [
        ("p-%H%M.txt", "p-2999.txt"),
        ("p-%m.txt", "p-13.txt"),
        ("p-%Y.txt", "p-0001.txt"),
        ("p-%s.txt", "p-0123456789.txt"),
        ("p-%H.txt", "p-1\N{ARABIC-INDIC DIGIT ONE}.txt"),
        ("p-%H.txt", "p-11_1.txt"),
        ("p-%H.txt", "p-11_02.txt"),
        ("p-%H.txt", "p-11.txt\n"),
        ("%H/p-%H.txt", "10/p-11.txt"),
        ("p*-%H.txt", "print-11.txt"),
        ("p%%H-%H.txt", "p11-11.txt"),
    ],
)
def test_keep_spares_a_name_that_the_pattern_cannot_give(pattern, other):
    Path(other).parent.mkdir(exist_ok=True)
    Path(other).touch()
    written = write_next(Series(pattern, keep=1), NOON)
    assert files_here() == sorted([other, written])


def test_keep_follows_no_link():
    Path("elsewhere").mkdir()
    Path("elsewhere/11.txt").touch()
    Path("2029").symlink_to("elsewhere")
    Path("2030").mkdir()
    Path("2030/10.txt").symlink_to("../elsewhere/11.txt")
    write_next(Series("%Y/%H.txt", keep=1), NOON)
    assert Path("2030/10.txt").exists()


def test_keep_spares_a_file_that_has_taken_the_place_of_ours():
    series = Series("app.svg", keep=1)
    first = write_next(series, NOON)
    Path("theirs").touch()
    Path("theirs").replace(first)
    second = write_next(series, NOON + 1)
    assert files_here() == [first, second]


def test_a_name_that_is_used_again_counts_as_new():
    series = Series("app-%H.svg", keep=1)
    os.unlink(write_next(series, NOON))
    name = write_next(series, NOON + 1)
    assert files_here() == [name]


def test_keep_removes_the_folders_that_it_empties():
    series = Series("all/%F/%H/%M.svg", keep=1)
    write_next(series, NOON - 86400)
    write_next(series, NOON)
    assert os.listdir("all") == ["2030-01-02"]


@pytest.mark.parametrize("same", ["X/app.svg", "./X//app-%Y%m%d-%H%M%S.svg", "link/app.svg"])
def test_a_pattern_has_one_holder_at_a_time(same):
    Path("X").mkdir()
    Path("link").symlink_to("X")
    refused = pytest.raises(OutputError, match="another rbsample is writing")
    with Series("X/app.svg").lock(), Series("X/other.svg").lock(), refused, Series(same).lock():
        pass
    with Series(same).lock():
        pass
    assert os.listdir("X") == []


def test_a_period_that_failed_costs_no_good_one():
    series = Series("app.svg", keep=1)
    good = write_next(series, NOON)
    series.release(series.reserve(NOON + 1))
    assert os.listdir() == [good]


def test_an_unknown_field_is_refused():
    with pytest.raises(UsageError, match=r"%q in app-%q\.svg is not a time field"):
        Series("app-%q.svg")
