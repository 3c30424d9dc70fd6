"""The report's findings, its Waits tab, and its tracks of servers and deaths."""

from rbsample.profile.model import TICKS, Thread
from rbsample.profile.samples import BLOCKED, GVL_WAIT
from rbsample.profile.servers import Load, ServerReading
from tests.findings.test_rules import AT_TOTAL, SCRIPT, query, requests, threads
from tests.support.profiles import HOSTILE_NAMES, HTTP, QUERY, TOTAL, add, tagged

NAME = HOSTILE_NAMES[3]


def troubled():
    """Four seconds: a slow query, a slow call on a fiber, and requests behind a thread that computes."""
    profile = threads(4)
    profile.threads[1] = Thread(0, 101, "web 1", fiber=1)
    requests(profile, 10, query([TOTAL], 40), name=NAME)
    requests(profile, 10, ([HTTP], 20, BLOCKED, {"call": "HTTP GET bank"}), name="pay", thread=1)
    requests(profile, 10, ([], 30, GVL_WAIT, {}), name="cart", thread=2)
    add(profile, [SCRIPT, TOTAL._replace(line=30)], 250, 3)
    profile.counters[TICKS] = 400
    return tagged(profile)


def test_each_finding_leads_to_its_proof_whatever_was_chosen(report_of):
    report = report_of(troubled(), address="range=3.9-4&search=nothing&state=gc")
    assert report.text("#findings li button") == f"{NAME} spends 100% of its time in one query. {AT_TOTAL}"
    report.click("#findings li button")
    assert report.text("#operation-detail h2") == NAME and report.rows("#queries")[0][1:] == ["4.00 s", QUERY]
    assert report.page.is_visible("#findings li p") and QUERY in report.text("#findings li p")
    report.click("#findings li:has-text('GVL') button")
    report.reload()
    assert report.text("#wait-detail h2") == "thread web 3 (tid 103)"
    assert report.rows("#held-at") == [["100.0%", "2.50 s", "app/models/order.rb:30"]]
    assert report.rows("#waiters")[0][2] == "cart"


def test_waits_are_ranked_and_follow_the_range_and_the_search(report_of):
    report = report_of(troubled(), address="tab=waits")
    assert [row[1:] for row in report.rows("#waits-list")] == [
        ["4.00 s", "query", QUERY],
        ["2.50 s", "GVL held by", "thread web 3 (tid 103)"],
        ["2.00 s", "call", "HTTP GET bank"],
        ["500 ms", "GVL held by", "(on its way between threads)"],
    ]
    assert report.search("bank") == "Matched 1 wait"
    report.click("#wait-detail .draw")
    assert report.samples == 200
    report = report_of(troubled(), address="tab=waits&range=3-4")
    report.reload()
    assert report.rows("#waits-list") == [["100.0%", "1.00 s", "query", QUERY]]


def test_the_timeline_has_deaths_the_queue_and_fibers(report_of):
    profile = troubled()
    profile.processes[0] = profile.processes[0]._replace(end_ns=2 * 10**9, exit_code=-9)
    profile.operations[5] = profile.operations[5]._replace(cut_off=True)
    profile.servers = [ServerReading(n * 10**9, 0, Load("Puma", 3, 4, n, 2)) for n in range(1, 5)]
    report = report_of(profile)
    assert report.tooltip(report.track(0.5, 8)) == [
        "process 100 died of SIGKILL at 2.00 s",
        f"It cut off {NAME}",
    ]
    assert report.tooltip(report.track(0.6, 25))[1] == "process 100: 3 of 4"
    assert report.tooltip(report.track(0.6, 42))[1] == "process 100: 5, 2 of them at the listening socket"
    assert "Threads3Fibers1" in report.text("#facts")
