from collections import Counter

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from rbsample.profile.model import Thread
from rbsample.ui.top.history import SECOND_NS, LiveHistory
from tests.support.profiles import MAIN, TOTAL, add, as_batch, new_profile


def second_of(name, thread=None, **tags):
    """A batch that begins a period, as the sampler's do when it rotates."""
    return as_batch(add(new_profile(thread or Thread(0, 100, "main")), [MAIN, Frame(name)], 100, **tags))


def leaves(history, window_ns=None):
    found = Counter()
    for piece in history.slices(window_ns):
        for run in piece.runs:
            found[history.profile.stacks.frames_of(run.stack)[-1].name] += run.samples
    return found


def test_periods_add_up_and_keep_their_threads():
    history = LiveHistory(Selection())
    for name in "abab":
        history.add(second_of(name))
    assert leaves(history) == {"a": 200, "b": 200}
    assert list(history.profile.threads.values()) == [Thread(0, 100, "main")]
    assert history.profile.duration_ns == 4 * SECOND_NS


def test_a_batch_is_left_as_it_came():
    history, batch = LiveHistory(Selection()), second_of("b")
    history.add(second_of("a"))
    history.add(batch)
    assert list(batch.runs) == list(second_of("b").runs)


def test_a_window_holds_only_the_latest():
    history = LiveHistory(Selection())
    for name in "a" * 70 + "b" * 4:
        history.add(second_of(name))
    assert leaves(history, 10 * SECOND_NS) == {"a": 600, "b": 400}
    assert leaves(history, 60 * SECOND_NS) == {"a": 5600, "b": 400}


def test_from_and_to_count_across_periods():
    history = LiveHistory(Selection(from_seconds=1.5, to_seconds=3))
    for name in "abcde":
        history.add(second_of(name))
    assert leaves(history) == {"b": 50, "c": 100}
    assert history.profile.duration_ns == 1.5 * SECOND_NS


def test_a_steady_program_is_never_forgotten():
    history = LiveHistory(Selection(), generation_size=100)
    for _ in range(500):
        history.add(second_of(TOTAL.name))
    assert leaves(history) == {TOTAL.name: 50_000}
    assert not history.has_forgotten


def test_endless_new_code_threads_and_tags_take_bounded_memory():
    history = LiveHistory(Selection(), generation_size=2000)
    sizes = []
    for n in range(2000):
        history.add(second_of(f"eval {n}", Thread(0, 1000 + n), request=str(n)))
        profile = history.profile
        sizes += map(len, (profile.stacks, profile.stacks.frames, profile.threads, profile.labels))
    assert max(sizes) < 260
    assert history.has_forgotten

    # What is left is the latest stretch, whole, and of the length that is claimed.
    seconds = sum(piece.length_ns for piece in history.slices(None)) // SECOND_NS
    assert seconds > 100
    assert leaves(history) == {f"eval {n}": 100 for n in range(2000 - seconds, 2000)}
    assert leaves(history, 60 * SECOND_NS) == {f"eval {n}": 100 for n in range(1940, 2000)}
    for run in history.slices(None)[0].runs:
        n = profile.threads[run.thread].tid - 1000
        assert profile.labels[run.labels] == (("request", str(n)),)
        assert profile.stacks.frames_of(run.stack)[-1].name == f"eval {n}"
