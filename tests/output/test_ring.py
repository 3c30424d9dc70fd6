"""What the agent deletes, and what it leaves."""

import os
import time

import pytest

from rbsample.errors import OutputError
from rbsample.output.incidents import folder as incidents
from rbsample.output.incidents.incident import Cause, Incident
from rbsample.output.ring import Ring
from rbsample.profile.model import Process


def period(folder, name, size, age=0, start=b"rbsample 1\n"):
    path = folder / "periods" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start.ljust(size, b"x"))
    os.utime(path, (time.time() - age,) * 2)
    return path


def test_the_oldest_periods_go_by_size_and_by_age_and_nothing_else_does(tmp_path):
    ours = [
        period(tmp_path, f"20300101T00000{n}Z.raw", 1000, age) for n, age in enumerate((90, 50, 40, 30, 20))
    ]
    theirs = [
        period(tmp_path, "keep-this.raw", 9000, 9000),
        period(tmp_path, "20200101T000000Z.raw.bak", 9000, 9000),
        period(tmp_path, "20200101T000001Z.raw", 9000, 9000, start=b"a photo"),
        tmp_path / "periods" / "20200101T000002Z.raw",
    ]
    theirs[-1].symlink_to(theirs[0])
    for max_bytes, max_seconds, left in [(5000, 100, 5), (5000, 60, 4), (2500, 60, 2)]:
        Ring(tmp_path, max_bytes, max_seconds, print).tend(None)
        assert set((tmp_path / "periods").iterdir()) == {*ours[-left:], *theirs}


def test_a_folder_with_other_files_keeps_its_mode_but_ours_in_it_is_private(tmp_path):
    (tmp_path / "syslog").touch()
    tmp_path.chmod(0o755)
    Ring(tmp_path, 1000, 60, print)
    assert [each.stat().st_mode & 0o777 for each in (tmp_path, tmp_path / "periods")] == [0o755, 0o700]
    tmp_path.chmod(0o1777)
    with pytest.raises(OutputError, match="anyone may write"):
        Ring(tmp_path, 1000, 60, print)


def test_the_oldest_incidents_go_but_not_what_was_added_to_them(tmp_path, monkeypatch):
    monkeypatch.setattr(incidents, "MAX_BYTES", 2500)
    names = []
    for second in range(5):
        incident = Incident(Cause.SLOW, 1, Process(7, service="../shop"), second * 10**9, 0)
        with incidents.new_incident(tmp_path, incident) as (draft, name):
            (draft / "report.md").write_bytes(b"x" * 1000)
            if not second:
                (draft / "my notes").touch()
        names.append(name)
    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {names[0] / "my notes", names[3] / "report.md", names[4] / "report.md"}
