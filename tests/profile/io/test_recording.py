import gzip
import tracemalloc
from pathlib import Path

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch, Process, Thread
from rbsample.profile.samples import Run, Runs
from tests.support.profiles import (
    BUSY,
    MAIN,
    PERIOD_NS,
    SLEEP,
    add,
    as_batch,
    counts,
    new_profile,
    save,
    shop,
)

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "profile.raw"


def write_seconds(path, seconds, runs_in_each=1):
    """A recording that was never finished. Gives the size of the file after each batch."""
    with open(path, "wb") as file:
        writer = RecordingWriter(file)
        writer.write(as_batch(add(new_profile(), [MAIN])))
        sizes = [file.tell()]
        for second in range(1, seconds):
            starts = range(second * 10**9, (second + 1) * 10**9, 10**9 // runs_in_each)
            runs = Runs(Run(start, 1000, 1, 0, 1, BUSY, 0) for start in starts)
            writer.write(Batch(end_ns=(second + 1) * 10**9, runs=runs))
            sizes.append(file.tell())
    return sizes


def test_everything_comes_back(raw):
    original = shop()
    original.counters.update(ticks=100, late=1)
    original.notes.append("a hint")
    loaded = load([save(raw, original)])
    assert list(loaded.runs) == list(original.runs)
    for name in ("header", "duration_ns", "labels", "processes", "threads", "counters", "notes"):
        assert getattr(loaded, name) == getattr(original, name)
    assert (loaded.stacks.frames, counts(loaded)) == (original.stacks.frames, counts(original))


def test_cut_at_any_byte_it_is_read_up_to_the_last_flush(raw):
    sizes = write_seconds(raw, 5)
    data = raw.read_bytes()
    for size in range(len(b"rbsample 1\n"), len(data) + 1):
        raw.write_bytes(data[:size])
        profile = load([raw])
        flushed = sum(end <= size for end in sizes)
        assert sum(profile.runs.samples) in (
            flushed,
            flushed + 1,
        )  # a batch is whole before its flush's marker
        assert "cut short" in profile.notes[0]


@pytest.mark.parametrize("keep_times", [True, False])
@pytest.mark.parametrize("joined", ["by headers", "by cat", "as inputs"])
def test_profiles_merge_one_after_another(tmp_path, joined, keep_times):
    other = new_profile(Thread(0, 101, "worker 1"), Thread(0, 102, "new"))
    add(add(other, [SLEEP], 5, endpoint="nap"), [MAIN, SLEEP], 7, thread=1)
    paths = [save(tmp_path / "a", shop()), save(tmp_path / "b", other), tmp_path / "a"]
    if joined == "by headers":
        paths = [save(tmp_path / "all", shop(), other, shop())]
    elif joined == "by cat":
        (tmp_path / "all").write_bytes(b"".join(path.read_bytes() for path in paths))
        paths = [tmp_path / "all"]
    merged = load(paths, keep_times=keep_times)
    doubled = {stack: 2 * samples for stack, samples in counts(shop()).items()}
    assert counts(merged) == {**doubled, "<main>;Kernel#sleep": 327, "Kernel#sleep": 5}
    assert [thread.name for thread in merged.threads.values()] == ["main", "worker 1", "worker 2", "new"]
    assert (merged.duration_ns, merged.notes) == (207 * PERIOD_NS, [])
    middle = Selection(from_seconds=1, to_seconds=1.07, thread=("worker 1",), where=(("endpoint", "nap"),))
    assert counts(load(paths, middle, keep_times)) == {"Kernel#sleep": 5}


def test_a_thread_is_chosen_by_the_name_that_it_got_later(raw):
    with open(raw, "wb") as file:
        writer = RecordingWriter(file)
        writer.write(as_batch(add(new_profile(Thread(0, 5)), [MAIN], 3)))
        writer.write(Batch(threads={0: Thread(0, 5, "mailer")}))
    assert counts(load([raw], Selection(thread=("mailer",)))) == {"<main>": 3}


def test_totals_do_not_grow_with_time(raw):
    peaks = []
    for seconds in (60, 240):
        write_seconds(raw, seconds, runs_in_each=200)
        tracemalloc.start()
        profile = load([raw], keep_times=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert list(profile.runs.samples) == [200 * (seconds - 1) + 1]
    assert peaks[1] < peaks[0] + 500_000  # the runs themselves would add over 1 MB


def test_progress_reaches_the_end_of_all_inputs(raw):
    calls = []
    load([save(raw, shop()), raw], progress=lambda *call: calls.append(call))
    assert calls[-1] == (2 * raw.stat().st_size,) * 2


def test_it_may_be_gzipped_again(raw):
    raw.write_bytes(gzip.compress(save(raw, shop()).read_bytes()))
    assert counts(load([raw])) == counts(shop())


def test_a_newer_version_is_named(raw):
    raw.write_bytes(b"rbsample 2\nwho knows")
    with pytest.raises(RecordingError, match=r"version 2.*\nUpgrade"):
        load([raw])


def test_a_wrong_checksum_is_refused(raw):
    data = bytearray(save(raw, shop()).read_bytes())
    data[-6] ^= 1
    raw.write_bytes(data)
    with pytest.raises(RecordingError, match="damaged"):
        load([raw])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda b: b.parents.__setitem__(0, 1), "before its parent"),
        (lambda b: b.parents.__setitem__(1, 5), "before its parent"),
        (lambda b: b.leaves.__setitem__(0, 99), "unknown frame"),
        (lambda b: b.runs.stacks.__setitem__(0, 99), "stack is out of range"),
        (lambda b: b.runs.threads.__setitem__(0, 99), "unknown thread"),
        (lambda b: b.runs.labels.__setitem__(0, 99), "tags is out of range"),
        (lambda b: b.runs.statuses.__setitem__(0, 99), "status is out of range"),
        (lambda b: b.runs.durations.__setitem__(0, -1), "duration is out of range"),
        (lambda b: b.processes.pop(1), "unknown process"),
        (lambda b: b.processes.update({0: Process("1")}), "pid is missing or of the wrong type"),
        (lambda b: b.frames.append(MAIN._replace(line=1 << 40)), "line is out of range"),
        (lambda b: setattr(b, "header", b.header._replace(period_ns=0)), "period_ns is out of range"),
    ],
)
def test_what_refers_to_nothing_is_refused(raw, spoil, reason):
    batch = as_batch(shop())
    spoil(batch)
    with open(raw, "wb") as file:
        RecordingWriter(file).write(batch)
    with pytest.raises(RecordingError, match=f"damaged: in batch 1, .*{reason}"):
        load([raw])


def test_control_characters_are_escaped_in_all_text(raw):
    bad = "\x1b[2J\udcff"
    profile = new_profile(Thread(0, 1, bad))
    profile.processes[0] = Process(1, 0, bad, bad)
    add(profile, [MAIN._replace(name=bad, path=bad)], **{bad: bad})
    profile.notes.append(bad)
    loaded = load([save(raw, profile)])
    texts = [*loaded.stacks.frames[0][:2], *loaded.labels[1][0], *loaded.processes[0][2:4], *loaded.notes]
    assert {*texts, loaded.threads[0].name} == {r"\e[2J\xff"}


def test_a_real_recording_of_version_1():
    profile = load([FIXTURES / "version1.raw"], Selection(where=(("job", "billing"),)))
    assert (sum(profile.runs.samples), profile.notes) == (79, [])
    assert profile.header == (1_798_201_810_928_477_286, 10_101_010, "", 0)
    assert profile.processes[2] == Process(31260, 31256, "ruby --disable-gems", "3.4.8", 0, 0)
    assert {profile.threads[thread].name for thread in profile.runs.threads} == {"billing"}
    assert ("Order#größe", "/srv/shop/app/models/order.rb", 3) in [f[:3] for f in profile.stacks.frames]


def test_a_real_recording_of_version_1_with_operations_and_gc_figures():
    profile = load([FIXTURES / "version1-operations.raw"], Selection(operation=("2",)))
    assert [each[:3] for each in profile.operations.values()] == [
        ("GET /orders/:id", "request", "GET /orders/2")
    ]
    assert sum(profile.runs.durations) == pytest.approx(0.303e9, rel=0.01)
    tags = {profile.labels[labels] for labels in profile.runs.labels}
    assert (("operation", "GET /orders/:id"), ("waits_on", "sleep")) in tags
    assert profile.gc and all(reading.live_objects > 1000 for reading in profile.gc)
