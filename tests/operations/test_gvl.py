"""A wait for the GVL is its holder's doing. Neither that nor a wait for a CPU is part of a query's time."""

import os
import re
import time

import pytest

import rbsample
from rbsample.profile.analysis.operations.dependencies import dependencies
from rbsample.profile.io.loading import load
from tests.support.recording import Recording
from tests.support.scripts import PRELUDE, script
from tests.support.situations import two_cpus
from tests.support.stacks import SYSTEM, Stack
from tests.support.tools import rbsample as run
from tests.support.tools import tool

APP = """require "sqlite3"
DB = SQLite3::Database.new(":memory:")
DB.create_function("slow", 0) { |call| sleep 0.05; call.result = 1 }
def now() = Process.clock_gettime(Process::CLOCK_MONOTONIC)
class App
  def call(env)
    return DB.execute("SELECT slow()") if env["PATH_INFO"] == "/victim"
    finish = now + 0.5; nil while now < finish
  end
end
def get(path) = App.new.call({ "REQUEST_METHOD" => "GET", "PATH_INFO" => path })
puts "ready"
$stdin.gets
victim = Thread.new { began = now; get("/victim"); now - began }
asleep(victim)
Thread.current.priority = 3 # for a time slice of 800 ms
Thread.pass
get("/spike")
ready victim.value
"""


def test_a_query_behind_a_busy_request(start, tmp_path):
    (app := tmp_path / "app.rb").write_text(APP)
    (prelude := tmp_path / "prelude.rb").write_text(PRELUDE)
    program = start(*Stack(SYSTEM).command("ruby", "-r", prelude, app))
    assert program.line() == "ready"
    raw = tmp_path / "out.raw"
    recorder = Recording(start, tmp_path, "-p", program.pid)
    recorder.await_samples("<main>")
    program.tell("")
    took = float(program.line())
    assert recorder.stop() == 0

    recording = rbsample.load(raw)
    in_query = sum(it.duration for it in recording.samples("wall") if it.thread.query)
    waits = recording.gvl_waits("GET /victim")
    behind = sum(it.duration for it in waits if it.holder == "GET /spike")
    assert in_query == pytest.approx(0.05, abs=0.04)
    assert behind == pytest.approx(took - 0.05, abs=0.06) and took > 0.12

    # A filter leaves the holder's samples out, and it is named all the same.
    for flags in ((), ("--where", "operation=GET /victim", "--from", 0.01)):
        text = run("report", "-i", raw, "-f", "operations", "-o", "-", *flags).stdout
        assert re.search(r"ms  waiting for the GVL, held by GET /spike, longest at \S*app.rb:[48]", text)
    markdown = run("report", "-i", raw, "-f", "markdown", "-o", "-").stdout
    assert "ms waiting for the GVL, held by `GET /spike`, longest at " in markdown


def test_a_wait_for_a_cpu_after_the_answer_has_come_is_not_the_peers(start, ruby, tmp_path):
    source = """
    class App
      def call(env) = (puts "asking"; $stdin.gets; 5000.times {})
    end
    puts "ready"
    $stdin.gets
    loop { App.new.call({ "REQUEST_METHOD" => "GET", "PATH_INFO" => "/" }) }
    """
    pinned = [tool("taskset"), "-c", max(two_cpus())]
    program = script(start, ruby, source, prefix=pinned)
    for _ in range(3):
        start(*pinned, "sh", "-c", "while :; do :; done")
    os.setpriority(os.PRIO_PROCESS, program.pid, 19)
    recorder = Recording(start, tmp_path, "-p", program.pid)
    recorder.await_samples("<main>")
    program.tell()
    began, peer_seconds = time.monotonic(), 0
    while peer_seconds < 1.5:
        program.line()
        asked = time.monotonic()
        time.sleep(0.05)
        program.tell()
        peer_seconds += time.monotonic() - asked
    starved_seconds = time.monotonic() - began - peer_seconds
    assert recorder.stop() == 0
    waited = sum(it.total_ns for it in dependencies(load([recorder.raw]))) / 1e9
    assert starved_seconds > peer_seconds / 2
    assert waited == pytest.approx(peer_seconds, abs=starved_seconds / 4)
