"""`rbsample snapshot`, as a user runs it."""

import json
import re

import pytest

from tests.support.scripts import script
from tests.support.tools import ROOT, rbsample

HUNG = """
a, b, queue = Mutex.new, Mutex.new, Queue.new
pair = [["left", a, b], ["right", b, a]].map do |name, first, second|
  named(name) { Thread.current[:job] = name; first.synchronize { sleep; second.lock } }
end
asleep(*pair, *Array.new(6) { Thread.new { queue.pop } })
pair.each(&:wakeup)
Thread.pass until pair.all? { |thread| thread.backtrace[0] =~ /lock'/ && thread.status == "sleep" }
($fiber = Fiber.new { Fiber.yield }).resume
ready tid
"""


@pytest.fixture
def hung(start, ruby):
    return script(start, ruby, HUNG)


def snapshot(program, *flags):
    done = rbsample("snapshot", "-p", program.pid, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_hung_process(hung):
    text = snapshot(hung, "--fibers", "--tag", "job")
    assert "6 threads (4, 5, 6, 7 and 2 more): blocked, waiting on a Queue\n" in text
    assert 'blocked, waiting for a Mutex held by thread 3 "right", holding up 1 thread, job=left\n' in text
    assert '1 parked fiber of thread 1 "main"\n  Fiber.yield [c function]\n' in text
    assert re.search(
        r'Deadlock:\n  thread 2 "left" waits at -e:\d+ for a Mutex held by thread 3 "right"\n', text
    )


def test_json(hung, ruby):
    document = json.loads(snapshot(hung, "--json", "--fibers", "--tag", "job"))
    main, left, *_, last = document["threads"]
    assert (document["pid"], document["ruby_version"], document["deadlocks"]) == (
        hung.pid,
        ruby.version,
        [[2, 3]],
    )
    assert (main["tid"], main["frames"][-1]["name"], last["name"]) == (hung.said, "<main>", None)
    assert [fiber[0]["name"] for fiber in main["parked_fibers"]] == ["Fiber.yield"]
    assert left["frames"][0] == {"name": "Thread::Mutex#lock", "kind": "c", "path": None, "line": None}
    assert {key: left[key] for key in left.keys() - {"tid", "frames"}} == {
        "number": 2,
        "name": "left",
        "ractor": 1,
        "state": "blocked",
        "on_cpu": False,
        "tags": {"job": "left"},
        "operation": None,
        "query": None,
        "call": None,
        "connections": [],
        "waits_on": "Mutex",
        "holders": [],
        "moved": None,
        "wakeups": None,
        "waits_for_mutex": True,
        "mutex_owner": 3,
        "parked_fibers": [],
    }
    manual = (ROOT / "docs" / "snapshots.md").read_text()
    assert [key for key in (*document, *left, *left["frames"][0]) if f"`{key}`" not in manual] == []


def test_only_threads_on_a_cpu(start, ruby):
    program = script(start, ruby, 'asleep(named("idle") { sleep }); puts "ready"; spin')
    threads = json.loads(snapshot(program, "--json", "-c"))["threads"]
    assert [(thread["name"], thread["state"]) for thread in threads] == [("main", "running")]
