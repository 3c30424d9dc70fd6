"""Requests under Async, against the app's own clock."""

import json
import re
import socketserver
import threading
import time
from collections import Counter
from itertools import pairwise

import pytest

import rbsample as api
from tests.operations.support import APPS, PLANTED, snapshot
from tests.support.stacks import LATER, SYSTEM, Stack

DELAY = 0.1
QUERY = "SELECT ? FROM quotes WHERE name = ?"


@pytest.fixture
def backend():
    """Answers each line after `.delay` seconds."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.readline()
            if not is_over.wait(server.delay):
                self.wfile.write(b"1\n")

    is_over = threading.Event()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.delay, server.peer = DELAY, f"tcp 127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        is_over.set()
        server.shutdown()


@pytest.fixture
def app(start, backend):
    stack = Stack("sid" if LATER == "sid" else SYSTEM)  # which have Async 2 and Async 1
    program = start(*stack.command("ruby", APPS / "async_app.rb", backend.server_address[1]))
    assert program.line() == "ready"
    return program


def record(app, scene):
    """The app's own seconds by path, and the samples."""
    with api.attach(app.pid) as sampler:
        samples = sampler.samples("wall")
        next(samples)
        app.tell(scene)
        own = json.loads(app.line())
        time.sleep(0.05)
        sampler.stop()
        return own, list(samples)


def seconds_by(samples, key):
    times = Counter()
    for sample in samples:
        times[key(sample.thread)] += sample.duration
    return times


def test_the_waits_of_fibers_that_come_and_go(app, backend):
    backend.delay = 0.5
    own, samples = record(app, "crowd")
    times = seconds_by(samples, lambda it: it.operation)
    assert {path: times[f"GET {path}"] for path in own} == pytest.approx(own, rel=0.05)
    waits = seconds_by(samples, lambda it: (it.operation, it.waits_on, it.query))
    assert waits["GET /quote", backend.peer, QUERY] > 0.9 * 15 * backend.delay
    assert waits["GET /nap", "sleep", ""] > 0.9 * own["/nap"]
    assert PLANTED not in repr(samples)
    assert len({it.thread.fiber for it in samples}) < 20  # of 37 fibers, which take turns in lanes


def test_a_ready_fiber_waits_behind_the_one_that_runs(app, either_core):
    own, samples = record(app, "hog")
    times = seconds_by(samples, lambda it: (it.operation, it.state))
    assert times["GET /hog", "running"] > 0.7 * own["/hog"]
    for path in ("/quote", "/nap", "/pop"):
        assert times[f"GET {path}", "gvl-wait"] == pytest.approx(own[path] - DELAY, rel=0.2), path
        assert times[f"GET {path}", "blocked"] < DELAY + 0.15, path
    running = sorted((it.start, it.start + it.duration) for it in samples if it.thread.state == "running")
    assert all(end <= start + 1e-6 for (_, end), (start, _) in pairwise(running))


def test_a_request_has_the_work_of_the_task_that_it_waits_for(app, backend):
    backend.delay = 0.5
    own, samples = record(app, "handed_on")
    times = seconds_by(samples, lambda it: (it.operation, it.waits_on))
    assert 0.7 * backend.delay < times["GET /parent", backend.peer] < 1.1 * own["/parent"]
    assert times["GET /parent", "task"] < 0.3 * backend.delay


def test_a_request_has_the_work_of_a_scheduler_within_it(app):
    own, samples = record(app, "within")
    times = seconds_by(samples, lambda it: (it.operation, it.state))
    assert 0.35 < times["GET /sync", "running"] < 1.1 * own["/sync"]
    assert times["GET /sync", "blocked"] < 0.15


def test_a_snapshot_lists_hung_requests(app, backend):
    backend.delay = 1000
    app.tell("hang")
    app.line()
    text = snapshot(app.pid, "--tag", "user")
    assert re.search(rf'^3 fibers \(.*\) of thread 1 "main": blocked, waiting on {backend.peer}$', text, re.M)
    assert text.count(f"> query {QUERY}\n") == 1
    assert re.search(r'^Fiber \d+ of thread 1 "main": blocked, user=ann\n  > request GET /nap$', text, re.M)
    assert "1 thread, 5 parked fibers" in text
    assert PLANTED not in text
    assert snapshot(app.pid, "--fibers").count("1 parked fiber of") == 1  # the Enumerator's
    fibers = json.loads(snapshot(app.pid, "--json"))["fibers"]
    assert Counter((it["thread"], it["waits_on"], it["query"]) for it in fibers) == {
        (1, backend.peer, QUERY): 3,
        (1, "sleep", None): 2,
    }
    assert Counter(it.operation for it in api.snapshot(app.pid) if it.fiber) == {
        "GET /quote": 3,
        "GET /nap": 1,
        "": 1,
    }


def test_a_snapshot_shows_who_is_in_the_way_of_a_fiber(app):
    app.tell("lock")
    app.line()
    time.sleep(0.1)
    text = snapshot(app.pid)
    assert re.search(r'waiting for the GVL, held by thread 1 "main" \(GET /hog\)\n  > request GET /nap', text)
    one, other = re.findall(r"^  fiber (\d+) waits at \S+ for a Mutex held by fiber (\d+)$", text, re.M)
    assert one == other[::-1]
