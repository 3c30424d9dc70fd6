"""Every request and job is counted and timed as the app's own log has it."""

import http.client
import os
import signal
import time

import pytest

from rbsample.profile.io.loading import load
from tests.operations.app_log import Verdict, read_log
from tests.operations.support import APPS, finish, free_port, wait_for
from tests.support.recording import Recording
from tests.support.tools import RBSAMPLE, rbsample

SECONDS = 3
LEAST_DUE = 100  # or 99% would mean little. A busy machine takes more recordings to give so many.
MOST_RECORDINGS = 8

# Milliseconds. Some are over in less than a tick, and a rare long one lasts into the next period.
WAITS = [22, 30, 22, 3, 50, 22, 25]
WITH_LONG_ONES = WAITS * 30 + [1300]

# For wrk. The id is in the path too, which makes that differ from request to request as in a real app.
LOAD = """
local waits, serial = {{ {waits} }}, 0
function request()
  serial = serial + 1
  local id = string.format("5ca1ab1e-0000-4000-8000-%012x", serial)
  local wait = waits[serial % #waits + 1]
  local headers = {{ ["X-Request-Id"] = id, ["X-Wait"] = wait, Connection = "{ending}" }}
  return wrk.format("GET", "/orders/" .. id, headers)
end
"""


@pytest.fixture
def stack(later_stack):
    """These take long, and the other modules cover the machine's own gems."""
    return later_stack


@pytest.fixture
def loaded(serve, tmp_path):
    """Starts a server of logged.ru, and clients that send request after request."""

    def loaded(name, *flags, clients, rails=False, keep_alive=True, waits=WAITS):
        port = free_port()
        address = ["-b", f"tcp://127.0.0.1:{port}"] if name == "puma" else ["-l", f"127.0.0.1:{port}"]
        env = {"RACK_ENV": "production", "RAILS_ENV": "production"} | ({"RAILS": 1} if rails else {})
        server = serve(name, *flags, *address, APPS / "logged.ru", port=port, env=env)
        script, ending = tmp_path / "load.lua", "keep-alive" if keep_alive else "close"
        script.write_text(LOAD.format(waits=", ".join(map(str, waits)), ending=ending))
        serve("wrk", "-t1", f"-c{clients}", "-d300", "-s", script, f"http://127.0.0.1:{port}/")
        return server

    return loaded


@pytest.fixture
def judge(start, tmp_path):
    """Records a server that is already at work, so that the first tick is judged too."""

    def judge(server, *flags, meanwhile=lambda recorder: None):
        log, verdict = server.folder / "app.log", Verdict()
        wait_for(lambda: len(read_log(log)) >= 10)
        for attempt in range(MOST_RECORDINGS):
            (folder := tmp_path / f"recording-{attempt}").mkdir()
            files = "-f", os.devnull, "--raw-file", folder / "out.raw"
            recorder = start(*RBSAMPLE, "record", "-p", server.pid, "-d", SECONDS, "--silent", *files, *flags)
            meanwhile(recorder.process)
            assert recorder.process.wait(60) == 0
            await_the_log(log)
            verdict.add(sorted(folder.glob("*.raw"), reverse=True), log)
            if verdict.due >= LEAST_DUE:
                break
        assert not (faults := verdict.faults()), f"of {verdict.due} that were due: {faults}"
        assert verdict.due >= LEAST_DUE

    return judge


def await_the_log(log):
    """Until every thread has logged what it had under way."""
    now_ns = time.time_ns()

    def has_caught_up():
        lines = read_log(log).values()
        recent = {each.thread for each in lines if each.ended_ns > now_ns - 2 * 10**9}
        later = {each.thread for each in lines if each.ended_ns > now_ns}
        return later >= recent or time.time_ns() > now_ns + 5 * 10**9  # a thread may have had no more work

    wait_for(has_caught_up)


@pytest.mark.parametrize(("threads", "keep_alive"), [(1, True), (16, True), (32, False)])
def test_puma_with_plain_rack(loaded, judge, threads, keep_alive):
    judge(loaded("puma", "-t", f"{threads}:{threads}", clients=threads, keep_alive=keep_alive))


def test_puma_with_rails(loaded, judge):
    judge(loaded("puma", "-t", "32:32", clients=32, rails=True))


def test_pumas_workers_with_rails_across_periods(loaded, judge):
    flags = "-w", 2, "-t", "5:5", "--preload"
    server = loaded("puma", *flags, clients=10, rails=True, keep_alive=False, waits=WITH_LONG_ONES)
    judge(server, "--subprocesses", "--rotate", 1)


def test_time_in_which_the_sampler_stood_still_belongs_to_no_instance(loaded, judge):
    def interrupt(recorder):
        while recorder.poll() is None:
            for number, seconds in ((signal.SIGSTOP, 0.2), (signal.SIGCONT, 0.6)):
                recorder.send_signal(number)
                time.sleep(seconds)

    judge(loaded("puma", "-t", "8:8", clients=8), meanwhile=interrupt)


def test_unicorn(loaded, judge, tmp_path):
    (tmp_path / "unicorn.rb").write_text("worker_processes 3\npreload_app true\n")
    judge(loaded("unicorn", "-c", "unicorn.rb", clients=4, keep_alive=False), "--subprocesses")


def test_sidekiq_across_periods(serve, judge):
    port = free_port()
    serve("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", port=port)
    env = {"REDIS_URL": f"redis://127.0.0.1:{port}", "WAITS": ",".join(map(str, WITH_LONG_ONES))}
    judge(serve("sidekiq", "-c", 10, "-r", APPS / "logged_jobs.rb", env=env), "--rotate", 1)


def test_a_request_whose_worker_is_killed_for_its_timeout_is_cut_off(serve, start, tmp_path):
    (tmp_path / "unicorn.rb").write_text("timeout 3\n")
    port = free_port()
    server = serve("unicorn", "-c", "unicorn.rb", "-l", f"127.0.0.1:{port}", APPS / "logged.ru", port=port)
    recording = Recording(start, tmp_path, "-p", server.pid, "--subprocesses")
    recording.await_samples("Unicorn::HttpServer#worker_loop")
    assert status_after(300, server) == 200
    with pytest.raises(ConnectionError):
        status_after(60_000, server)
    assert status_after(300, server) == 200  # from the worker that replaces it
    assert recording.stop() == 0

    profile = load([recording.raw])
    (killed,) = (each for each in profile.operations.values() if each.cut_off)
    assert killed == max(profile.operations.values(), key=lambda each: each.duration_ns)
    worker = profile.threads[killed.thread].process
    assert [key for key, each in profile.processes.items() if each.end_ns is not None] == [worker]
    report = rbsample("report", "-i", recording.raw, "-f", "operations").stdout
    assert "(1 cut off)" in report


def status_after(milliseconds, server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("GET", "/orders/1", headers={"X-Wait": milliseconds})
    return finish(connection)
