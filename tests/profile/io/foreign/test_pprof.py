import gzip
import subprocess

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import EVERYTHING, Selection
from rbsample.profile.io.loading import load
from rbsample.profile.model import UNTIMED
from rbsample.profile.modes import Mode
from tests.support import readers
from tests.support.profiles import render, shop
from tests.support.tools import tool

FUNCTION = "func FN(a []int) (s int) { for _, x := range a { s += x * N }; return }\n"


def test_our_own_comes_back_with_its_threads_states_and_tags(tmp_path):
    path = tmp_path / "a.pb.gz"
    path.write_bytes(render(shop(), "pprof", EVERYTHING))
    profile = load([path])
    assert readers.expected(profile) == readers.expected(shop())
    assert (profile.header, profile.duration_ns) == (shop().header, shop().duration_ns)
    for selection in (
        Selection(Mode.WALL, ("worker 1",), state=("gvl-wait",)),
        Selection(where=(("endpoint", "export"),)),
    ):
        assert render(load([path]), "summary", selection) == render(shop(), "summary", selection)
    with pytest.raises(RecordingError, match="no times"):
        load([path], Selection(from_seconds=0.5))


def test_gos_agree_with_its_own_reader(tmp_path):
    """Go's compiler profiles itself."""
    path = tmp_path / "a.prof"
    functions = "".join(FUNCTION.replace("N", str(n)) for n in range(600))
    (tmp_path / "a.go").write_text(f"package a\n{functions}")
    flags = f"-cpuprofile={path}", "-p=a", "a.go"
    subprocess.run([tool("go"), "tool", "compile", *flags], cwd=tmp_path, check=True)
    own, total = readers.pprof_counts(path)
    assert len(total) > 5
    assert readers.expected(load([path], Selection(Mode.CPU))) == (own, total)


def test_an_amount_that_is_no_time_is_named(tmp_path):
    data = gzip.decompress(render(shop(), "pprof")).replace(b"nanoseconds", b"allocations")
    (tmp_path / "a.pb").write_bytes(data)
    profile = load([tmp_path / "a.pb"])
    assert "its wall, in allocations, is what is shown" in profile.notes[0]
    assert sum(profile.runs.samples) == profile.counters[UNTIMED] == 10**9
