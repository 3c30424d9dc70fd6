"""Queues and holders of the GVL, on profiles whose figures are known."""

import json

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.operations.gvl import NOBODY, GvlHolders, Holder
from rbsample.profile.analysis.selection import EVERYTHING, Selection, select
from rbsample.profile.analysis.servers import server_totals
from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.io.loading import load
from rbsample.profile.model import Process, Thread
from rbsample.profile.modes import Mode
from rbsample.profile.samples import BLOCKED, GVL_WAIT, NATIVE
from rbsample.profile.servers import Load, ServerReading
from rbsample.ui.top.app import Top
from rbsample.ui.top.history import LiveHistory, RecordedHistory
from tests.support.profiles import INDEX, QUERY, TOTAL, add, as_batch, new_profile, operation, save, tagged
from tests.support.tools import rbsample
from tests.ui.top.test_screens import words

MS, SECOND = 10**6, 10**9


def contended():
    """A query of 100 ms, whose thread then waits for 500 ms. Another Ractor runs all the time."""
    profile = new_profile(Thread(0, 1, "victim"), Thread(0, 2, "hog"), Thread(0, 3, "apart", ractor=2))
    with operation(profile, "orders#show", thread=0):
        add(profile, [INDEX], 10, 0, BLOCKED, query=QUERY, user="7")
        add(profile, [INDEX, WAITING_FOR_CPU], 10, 0, NATIVE, query=QUERY, user="7")
        add(profile, [INDEX], 50, 0, GVL_WAIT, query=QUERY, user="7")
    with operation(profile, "pages#spike", thread=1):
        add(profile, [TOTAL], 50, 1)
    add(profile, [INDEX], 5, 1, BLOCKED)
    add(profile, [INDEX], 15, 1)
    return add(profile, [TOTAL], 70, 2)


def test_waiting_to_run_is_no_part_of_a_query():
    profile = tagged(contended())
    for where, ms in ((("query", QUERY), 100), (("user", "7"), 700)):
        assert sum(select(profile, Selection(Mode.WALL, where=(where,))).runs.durations) == ms * MS


@pytest.mark.parametrize(
    ("filters", "behind_spike"),
    [({}, 300), ({"thread": ("victim",)}, 300), ({"operation": ("1",), "from_seconds": 0.4}, 100)],
)
def test_each_wait_is_charged_to_the_holder_of_that_moment(filters, behind_spike):
    selected = select(tagged(contended()), Selection(Mode.WALL, **filters))
    assert GvlHolders(selected).of() == {
        Holder("pages#spike", "app/models/order.rb:12"): behind_spike * MS,
        NOBODY: 50 * MS,
        Holder("thread hog (tid 2)", "app/controllers/orders_controller.rb:5"): 150 * MS,
    }


def test_the_share_of_time_for_which_the_gvl_is_held():
    assert GvlHolders(contended()).held_share({0}) == pytest.approx(65 / 70)


def cluster(**changes):
    """Two workers serve 20 requests a second between them, while 10 wait: half a second each."""
    profile = new_profile()
    profile.processes[1] = Process(200, 100, "puma: cluster worker 1")
    add(profile, [INDEX], 300)
    for second in range(4):
        for process in (0, 1):
            load = Load("Puma", 4 - 2 * process, 4, 1, 8, socket=77, served=10 * second)._replace(**changes)
            profile.servers.append(ServerReading(second * SECOND, process, load))
    return profile


def test_workers_share_one_backlog(tmp_path):
    path = save(tmp_path / "out.raw", cluster())
    (server,) = server_totals(load([path]))
    assert server[2:9] == (8, 0.75, 2, 8, 10, SECOND // 2, False)
    later = load([path, path], Selection(from_seconds=3.5))
    assert [each.time_ns for each in later.servers[::2]] == [SECOND // 2, 3 * SECOND // 2, 5 * SECOND // 2]
    events = json.loads(rbsample("report", "-i", path, "-f", "chrome", "-o", "-").stdout)["traceEvents"]
    assert {each["args"]["value"] for each in events if each["name"] == "Puma: socket's queue"} == {8}


def test_a_server_that_began_no_request_has_no_time_in_the_queue():
    (server,) = server_totals(cluster(served=5))
    assert (server.longest_queue, server.wait_ns) == (10, None)


def test_a_damaged_reading_is_refused(tmp_path):
    with pytest.raises(RecordingError, match="a server's figure"):
        load([save(tmp_path / "out.raw", cluster(busy=-2))])


@pytest.mark.parametrize("is_live", [False, True])
def test_top_shows_the_queue(is_live):
    top = Top(LiveHistory(EVERYTHING) if is_live else RecordedHistory(cluster()), EVERYTHING, None)
    if is_live:
        top.add(as_batch(cluster()))
    assert "Puma 6/8 busy utilisation 75% own queue 2 socket queue 8 queued 500 ms" in words(top)


def test_top_names_the_holder_of_the_gvl():
    profile = new_profile(Thread(0, 1), Thread(0, 2))
    for thread, name, status in ((0, "orders#show", GVL_WAIT), (1, "pages#spike", 0)):
        with operation(profile, name, thread=thread, unfinished=True):
            add(profile, [INDEX], 50, thread, status)
    lines = words(Top(RecordedHistory(tagged(profile)), EVERYTHING, None), "e")
    assert any("orders#show gvl-wait behind pages#spike" in line for line in lines)
