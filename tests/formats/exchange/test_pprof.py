import itertools
import random
import re

import pytest

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import FRAMES_CUT, Frame
from rbsample.profile.model import Thread
from rbsample.profile.modes import Mode
from tests.support import readers
from tests.support.profiles import INLINED, MAIN, MEMCPY, OUTER, add, new_profile, render, shop


@pytest.fixture
def saved(tmp_path):
    def saved(profile, selection=None):
        (tmp_path / "profile.pb.gz").write_bytes(render(profile, "pprof", selection))
        return tmp_path / "profile.pb.gz"

    return saved


def test_types_period_and_duration(saved):
    raw = readers.pprof(saved(shop()), "-raw")
    assert "PeriodType: wall nanoseconds\nPeriod: 10000000\n" in raw
    assert "Duration: 1s\nSamples:\nsamples/count wall/nanoseconds\n" in raw
    cut = Selection(mode=Mode.CPU, from_seconds=0.25, to_seconds=0.75)
    assert "Duration: 500m\nSamples:\nsamples/count cpu/nanoseconds\n" in readers.pprof(
        saved(shop(), cut), "-raw"
    )


@pytest.mark.parametrize(
    ("label", "samples"),
    [("pid=200", 100), ("thread=worker 1", 100), ("state=gvl-wait", 40), ("endpoint=export", 38)],
)
def test_labels(saved, label, samples):
    own, _ = readers.pprof_counts(saved(shop(), Selection(mode=Mode.WALL)), f"-tagfocus={label}")
    assert sum(own.values()) == samples


def test_a_tag_does_not_replace_our_own_label(saved):
    raw = readers.pprof(saved(add(new_profile(), [MAIN], state="paid")), "-raw")
    assert "state:[running] tag_state:[paid]" in raw


def test_operators_are_not_demangled(saved):
    frames = [MAIN, Frame("Money#<=>", "money.rb", 1), Frame("<class:Money>", "money.rb", 2)]
    _, total = readers.pprof_counts(saved(add(new_profile(), frames)))
    assert set(total) == {"<main>", "Money#<=>", "<class:Money>"}


def test_the_order_of_samples_and_threads_does_not_matter():
    original = shop()
    written = set()
    for seed in range(5):
        runs = [run for run in original.runs for _ in range(run.samples)]
        random.Random(seed).shuffle(runs)
        keys = list(dict.fromkeys(run.thread for run in runs))
        profile = new_profile(*(original.threads[key] for key in keys))
        profile.processes = original.processes
        for run in runs:
            frames, tags = original.stacks.frames_of(run.stack), dict(original.labels[run.labels])
            add(profile, frames, 1, keys.index(run.thread), run.status, **tags)
        written.add(render(profile, "pprof", Selection(mode=Mode.WALL)))
    assert written == {render(original, "pprof", Selection(mode=Mode.WALL))}


def test_threads_that_read_the_same_share_a_sample(saved):
    profile = new_profile(Thread(0, 1, "pool"), Thread(0, 2, "pool"))
    add(add(profile, [MAIN], 2, thread=0), [MAIN], 3, thread=1)
    assert re.findall(r"^ +(\d+) +\d+: ", readers.pprof(saved(profile), "-raw"), re.M) == ["5"]


def test_inlined_functions_are_lines_of_one_location_with_its_mapping(saved):
    raw = readers.pprof(saved(shop()), "-raw")
    lines = r"hot_leaf \[native\] /build/ext.c:12\b.*\n +hot_outer \[native\] /build/ext.c:30\b"
    mapping = re.search(rf"0x1234 M=(\d+) {lines}", raw)[1]
    assert re.search(rf"^{mapping}: \S+ /opt/ext.so ab12 ", raw, re.M)


def test_cut_and_whole_stacks_give_the_same_bytes_in_any_order(saved):
    stacks = [
        [MAIN, OUTER, INLINED, MEMCPY],
        [FRAMES_CUT, OUTER, INLINED, MEMCPY],
        [FRAMES_CUT, INLINED, MEMCPY],  # as --hide may leave it
        [MAIN, OUTER, MEMCPY._replace(name="zlib_crc")],
        [MAIN, OUTER],
    ]
    written = set()
    for order in itertools.permutations(stacks):
        profile = new_profile()
        for frames in order:
            add(profile, frames)
        written.add(render(profile, "pprof"))
    assert len(written) == 1
    assert readers.pprof_counts(saved(profile)) == readers.expected(profile)
