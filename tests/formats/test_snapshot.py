"""A snapshot as text."""

from rbsample.formats.snapshot import snapshot_text
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.samples import State
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot

MAIN, WORK, BLOCK = Frame("<main>", "app.rb", 9), Frame("Job#work", "job.rb", 3), Frame("block", "job.rb", 4)
LOCK = Frame("Thread::Mutex#lock", kind=Kind.C_METHOD)


def thread(number, frames, name="", state=State.BLOCKED, ractor=1, **others):
    return ThreadSnapshot(number, 100 + number, name, ractor, state, False, frames, **others)


def waiter(number, owner):
    return thread(number, [WORK, LOCK], waits_for_mutex=True, mutex_owner=owner)


def lines(*threads):
    return [line for line in snapshot_text(Snapshot(7, "ruby app.rb", "3.4.8", threads)).splitlines() if line]


def test_a_thread_with_all_that_can_be_said_of_it():
    parked = [[MAIN], [WORK], [WORK]]
    assert lines(
        thread(1, [MAIN, LOCK], "main", State.NATIVE, 2, labels=(("job", "a"),), parked_fibers=parked)
    ) == [
        "Process 7 (ruby app.rb): Ruby 3.4.8, 1 thread",
        'Thread 1 "main" (tid 101): in native code without the GVL, in ractor 2, job=a',
        "  Thread::Mutex#lock [c function]",
        "  <main> - app.rb:9",
        '2 parked fibers of thread 1 "main"',
        "  Job#work - job.rb:3",
        '1 parked fiber of thread 1 "main"',
        "  <main> - app.rb:9",
    ]


def test_like_threads_are_folded_but_not_one_that_holds_others_up():
    pool = [thread(number, [WORK], f"w{number}") for number in range(1, 9)]
    text = lines(
        *pool, thread(9, [WORK], state=State.GVL_WAIT), waiter(10, 8), waiter(11, 8), waiter(12, None)
    )
    assert [line for line in text[1:] if line[0] != " "] == [
        '7 threads (1 "w1", 2 "w2", 3 "w3", 4 "w4" and 3 more): blocked',
        'Thread 8 "w8" (tid 108): blocked, holding up 2 threads',
        "Thread 9 (tid 109): waiting for the GVL",
        '2 threads (10, 11): blocked, waiting for a Mutex held by thread 8 "w8"',
        "Thread 12 (tid 112): blocked, waiting for a Mutex",
    ]


def test_recursion_is_folded():
    assert lines(thread(1, [MAIN, *[WORK] * 50, LOCK, *[WORK, BLOCK] * 10, LOCK, LOCK]))[2:] == [
        *["  Thread::Mutex#lock [c function]"] * 2,
        "  block - job.rb:4",
        "  Job#work - job.rb:3",
        "  ... these 2 frames 9 more times",
        "  Thread::Mutex#lock [c function]",
        "  Job#work - job.rb:3",
        "  ... this frame 49 more times",
        "  <main> - app.rb:9",
    ]


def test_each_deadlock_names_its_cycle_and_no_bystander():
    text = lines(waiter(1, 2), waiter(2, 3), waiter(3, 2), waiter(4, 4))
    assert text[text.index("Deadlock:") :] == [
        "Deadlock:",
        "  thread 2 waits at job.rb:3 for a Mutex held by thread 3",
        "  thread 3 waits at job.rb:3 for a Mutex held by thread 2",
        "Deadlock:",
        "  thread 4 waits at job.rb:3 for a Mutex held by thread 4",
    ]
