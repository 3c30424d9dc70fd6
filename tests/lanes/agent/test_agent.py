"""The agent with a real Prometheus, on a full disk, over its budget, and beside unruly processes."""

import json
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import mean

import pytest

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.io.periods import first_header
from rbsample.profile.modes import Mode
from tests.support.agent import Agent
from tests.support.extension import include_options
from tests.support.recording import until
from tests.support.situations import run
from tests.support.tools import tool

SPIN = "def spin = loop { 20_000.times {}; sleep 0.002 }; spin"


def test_prometheus_scrapes_figures_that_agree_with_the_clients(host):
    server = host.puma("shop")
    agent = Agent(host, "--metrics", 0, "--max-cpu", 100)
    agent.await_pids(server.pid)
    began = time.monotonic()
    for _ in range(5):
        host.ask("shop", "/orders?compute=0.4&wait=0.4")
    waited = time.monotonic() - began
    assert agent.url.startswith("http://127.0.0.1:")
    lint = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=agent.exposition(), text=True, capture_output=True
    )
    assert (lint.returncode, lint.stderr) == (0, "")

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {
        "job_name": "agent",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [agent.url.split("/")[2]]}],
    }
    (host.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
    host.start(tool("prometheus"), *flags, stderr=subprocess.DEVNULL)

    def query(text):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with (
            suppress(OSError, IndexError),
            opener.open(f"http://{address}/api/v1/query?query={text}") as answer,
        ):
            return float(json.load(answer)["data"]["result"][0]["value"][1])

    until(lambda: query("up"), pause=0.3)
    assert query("sum(rbsample_operation_seconds_total)") == pytest.approx(waited, abs=0.4)
    assert query("rbsample_gvl_held_seconds_total") == pytest.approx(2, abs=0.6)
    assert query("rbsample_resident_bytes") == pytest.approx(server.outside.memory_info().rss, rel=0.1)
    assert query("sum(rbsample_gc_collections_total)") > 0 < query("rbsample_agent_cpu_seconds_total")


def test_a_full_disk_loses_nothing(host, ruby):
    (disk := host.folder / "disk").mkdir()
    subprocess.run([*host.enter, "mount", "-t", "tmpfs", "-o", "size=1M", "tmpfs", disk], check=True)
    seen = Path(f"/proc/{host.enter[2]}/root{disk}")
    spinner = host.ruby(ruby, SPIN)
    agent = Agent(host, "--rotate", 2, "--metrics", 0, "--max-cpu", 100, "-r", 199, folder=disk / "agent")
    agent.folder = seen / "agent"
    agent.await_pids(spinner.pid)
    with suppress(OSError):
        (seen / "filler").write_bytes(bytes(1 << 20))
    agent.until(lambda: agent.metrics()["agent_unwritten_periods"] >= 2)
    (seen / "filler").unlink()
    agent.await_message("can be written again")
    assert agent.stop(signal.SIGTERM) == 0
    assert [first_header(str(each)).sequence for each in agent.periods()] == list(range(len(agent.periods())))
    profile = load(agent.periods())
    assert not profile.notes and sum(profile.runs.durations) == pytest.approx(profile.duration_ns, rel=0.05)


def test_the_ring_stays_within_its_size(host, ruby):
    host.ruby(
        ruby,
        "n = 0; loop { eval %(def m#{n += 1}_#{rand(1 << 200)} = sleep(0.004)).then { send(eval(_1)); '' } }",
    )
    agent = Agent(host, "--max-size", "64K", "--max-cpu", 100, "-r", 199)
    first = agent.until(agent.periods)[0]
    agent.until(lambda: not first.exists())
    assert agent.stop(signal.SIGTERM) == 0
    assert 16 << 10 < sum(each.stat().st_size for each in agent.periods()) <= 64 << 10


def test_a_lower_rate_keeps_weights_and_the_lengths_of_requests(host):
    server = host.puma("shop")
    agent = Agent(host, "--metrics", 0, "-r", 2000, "--max-cpu", 1.5, "--slow", 60)
    agent.await_pids(server.pid)
    began_ns, lengths = time.time_ns(), []
    while len(lengths) < 40:
        began = time.monotonic()
        host.ask("shop", "/orders?wait=0.6")
        lengths.append(time.monotonic() - began)
        time.sleep(0.1)
    assert agent.metrics()["agent_rate_hertz"] < 500
    assert agent.stop(signal.SIGTERM) == 0
    profile = load([agent.folder], Selection(mode=Mode.BUSY, from_unix_ns=began_ns, focus=("Work.wait",)))
    assert len({first_header(str(each)).period_ns for each in agent.periods()}) > 1
    assert sum(profile.runs.durations) / 1e9 == pytest.approx(40 * 0.6, rel=0.03)
    assert mean(it.duration_ns for it in profile.operations.values()) / 1e9 == pytest.approx(
        mean(lengths), rel=0.03
    )


def test_huge_stopped_and_dying_processes_do_not_stop_the_others(host, ruby):
    steady = host.ruby(ruby, SPIN, title="steady")
    agent = Agent(host, "--metrics", 0)
    agent.await_pids(steady.pid)
    deep = "def deep(n) = n.zero? ? loop { sleep 1 + rand; sleep 1 } : deep(n - 1)"
    huge = host.ruby(ruby, f"{deep}; 2000.times {{ Thread.new {{ deep(100) }} }}; sleep", title="huge")
    host.ruby(ruby, "sleep", title="stopped").outside.send_signal(signal.SIGSTOP)
    host.ruby(ruby, "loop { Process.wait(fork { sleep rand; Process.kill(:KILL, $$) }) }", title="dying")
    host.ruby(ruby, '$0 = "\\e[2J\\xff{,}" * 999; sleep')
    agent.await_message(f"Process {huge.pid} has 2,00. threads")
    agent.until(lambda: first_header(str(agent.periods()[-1])).period_ns < 10**9)
    assert agent.metrics()["agent_left_out_processes"] == 1
    assert agent.stop(signal.SIGTERM) == 0 and not agent.incidents()
    profile = load([agent.folder], Selection(mode=Mode.WALL, service=("*steady",)))
    sampled_ns, whole_ns = sum(profile.runs.durations), profile.duration_ns
    assert sampled_ns > 0.9 * whole_ns


def test_a_process_that_blocks_its_readers_does_not_stop_the_others(host, ruby):
    library, source = host.folder / "withhold.so", Path(__file__).with_name("withhold.c")
    run(tool("gcc"), "-shared", "-fPIC", *include_options(ruby.path), source, "-o", library)
    steady = host.ruby(ruby, SPIN, title="steady")
    earlier = host.ruby(ruby, f"require '{library}'")
    later = host.ruby(ruby, f"sleep 0.05 until File.exist?('now'); require '{library}'")
    assert earlier.line() == "withheld"
    agent = Agent(host)
    agent.await_pids(steady.pid, later.pid)
    (host.folder / "now").touch()
    agent.await_message(f"(?s)process {earlier.pid} has blocked.*process {later.pid} has blocked")
    since = Selection(mode=Mode.WALL, from_unix_ns=time.time_ns(), service=("*steady",))
    agent.await_pids(host.ruby(ruby, "sleep").pid)
    agent.until(lambda: sum(load([agent.folder], since).runs.durations) > 5e9)
    assert agent.stop(signal.SIGTERM) == 0 and agent.messages.count("has blocked") == 2


def test_a_server_that_stays_full_is_an_incident_and_shows_its_queue(host):
    server = host.puma("shop", "-t", "2:2")
    agent = Agent(host, "--metrics", 0)
    agent.await_pids(server.pid)
    with ExitStack() as clients:
        for _ in range(60):
            clients.enter_context(host.request("shop", "/orders?wait=1"))
        incident = agent.await_incident(server.pid)
        figures = agent.metrics()
    assert incident["cause"] == "saturated" and "2 of 2 are busy" in incident["summary"]
    assert figures["busy_threads shop-puma"] == figures["server_threads shop-puma"] == 2
    assert 10 < figures["queued_requests shop-puma"] < 50
