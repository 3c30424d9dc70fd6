"""`ps` and `agent` on 4 services with 30 processes, a third of them busy, among 1,000 others

The soak lasts an hour, or as many seconds as RBSAMPLE_SOAK_SECONDS says, so it runs only by its name.
"""

import itertools
import os
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from statistics import median

import psutil

from ci.benchmarks.fleet import COMPUTING, PROCESSES, SPREAD, WAITING, WORKERS, fleet, new_host
from ci.benchmarks.harness import figure
from rbsample.profile.io.loading import load
from tests.support.agent import Agent
from tests.support.recording import until
from tests.support.rubies import LATEST, find_ruby

SETTLING_SECONDS, SECONDS = 60, 60
NICE = "nice", "-n", "19"  # or the agent would wait for a CPU behind ten others


def run():
    cost()
    crowd()
    incidents()


def cost():
    with fleet(*NICE) as services:
        host = services.host
        for name, targets in (("waiting", WAITING), ("computing", COMPUTING)):
            with services.under_load(targets):
                figure(f"ten {name}: ps", median(_time_ps(host) for _ in range(5)), "s", at_most=2)
                agent = Agent(host, "--metrics", 0, folder=host.folder / name)
                core, rate, megabytes = _measure(agent)
                figure(f"ten {name}: the agent's share of a core", core, "%", at_most=2)
                figure(f"ten {name}: rate achieved", rate, "Hz", at_least=10)
                figure(f"ten {name}: peak memory", megabytes, "MB", at_most=200)
                figure(
                    f"ten {name}: longest wait of 10 new Rubies", _longest_wait(host, agent), "s", at_most=2
                )
                agent.stop(signal.SIGTERM)
            size, seconds = (
                sum(each.stat().st_size for each in agent.periods()),
                load([agent.folder]).duration_ns / 1e9,
            )
            figure(f"ten {name}: the ring's growth", size / seconds * 3600 / 2**20, "MB/h")


def crowd():
    with new_host() as host:
        for app in range(10):
            host.puma(f"app{app}", "-w", 29, "-t", "3:3", "--preload")
        until(lambda: len(host.ps()) == 300, timeout=300, pause=1)
        figure("300 idle processes: ps", _time_ps(host, 300), "s")
        for name, flags in (("by default", ()), ("at 19 Hz", ("--max-cpu", 100))):
            agent = Agent(host, "--metrics", 0, *flags)
            core, rate, megabytes = _measure(agent)
            agent.stop(signal.SIGTERM)
            figure(f"300 idle processes, {name}: share of a core", core, "%")
            figure(f"300 idle processes, {name}: rate achieved", rate, "Hz")
            figure(f"300 idle processes, {name}: peak memory", megabytes, "MB")


def incidents():
    with fleet() as services, services.under_load(SPREAD, pause=0.3), ExitStack() as requests:
        host = services.host
        agent = Agent(host)
        time.sleep(20)  # in which it learns what is usual

        def in_a_server(app, target, *flags, megabytes=None, clients=1):
            server = host.puma(app, *flags, cgroups=[host.cgroup(app, megabytes)])
            agent.await_pids(server.pid)
            if megabytes:
                target += str(
                    round(megabytes * 0.93)
                    - (host.ps("-p", server.pid)[server.pid]["memory_used_bytes"] >> 20)
                )
            for _ in range(clients):
                requests.enter_context(host.request(app, target))

        def in_a_job(app, steps, megabytes=None):
            agent.await_pids(services.sidekiq(app, cgroups=[host.cgroup(app, megabytes)]).pid)
            services.enqueue(app, steps)

        plants = [
            *[("slow", "api", lambda _: host.ask("api", "/orders?wait=4"))] * 2,
            ("slow", "blog", lambda _: host.ask("blog", "/search?compute=4")),
            ("slow", "mail", lambda app: services.enqueue(app, "wait=6")),
            *[("deadlock", None, lambda app: in_a_server(app, "/orders?deadlock"))] * 2,
            ("deadlock", None, lambda app: in_a_job(app, "deadlock")),
            ("died", None, lambda app: in_a_server(app, "/orders?crash=1")),
            *[("died", None, lambda app: in_a_job(app, "crash=2"))] * 2,
            *[("out-of-memory", None, lambda app: in_a_job(app, "hoard=1000", megabytes=300))] * 4,
            *[("memory", None, lambda app: in_a_server(app, "/export?hoard=", megabytes=200))] * 3,
            *[("saturated", None, lambda app: in_a_server(app, "/report?wait=1", "-t", "2:2", clients=36))]
            * 3,
        ]
        caught, expected = 0, Counter()
        for number, (cause, app, plant) in enumerate(plants):
            expected[cause, app := app or f"victim{number}x"] += 1
            plant(app)
            with suppress(AssertionError):
                agent.until(lambda: _causes(agent)[cause, app] >= expected[cause, app])  # noqa: B023
                caught += 1
        # A job that fills its cgroup slowly enough is rightly reported before it is killed, too.
        others = (
            _causes(agent)
            - expected
            - Counter(("memory", app) for cause, app in expected if cause == "out-of-memory")
        )
        figure(
            f"of {len(plants)} planted incidents, caught with the right cause", caught, at_least=len(plants)
        )
        figure("other incidents", others.total(), at_most=0)
        for what, wrong in (("missed", expected - _causes(agent)), ("other", others)):
            for cause, app in wrong:
                print(f"{what}: {cause} in {app}")


def _causes(agent):
    return Counter((each["cause"], each["service"].rpartition("-")[0]) for each in agent.incidents())


def soak():
    seconds = float(os.environ.get("RBSAMPLE_SOAK_SECONDS", 3600))
    with fleet() as services, services.under_load(SPREAD, pause=0.3):
        agent = Agent(services.host, "--metrics", 0, "--max-size", "4M")
        process, began, readings, deploys = agent.guest.outside, time.monotonic(), [], 0
        for deploys, app in enumerate(itertools.islice(itertools.cycle(WORKERS), int(seconds // 60)), 1):
            services.deploy(app)
            while time.monotonic() < began + 60 * deploys:
                time.sleep(1)
                readings.append((process.memory_info().rss / 2**20, process.num_fds()))
            print(f"minute {deploys}: {readings[-1][0]:.1f} MB, {readings[-1][1]} descriptors", flush=True)
        metrics, elapsed = agent.metrics(), time.monotonic() - began
        for each in (raised := agent.incidents()):
            print(each["summary"])
        ring = sum(each.stat().st_size for each in agent.periods())
    third = len(readings) // 3  # the first is left to warm up
    (middle_mb, middle_descriptors), (last_mb, last_descriptors) = (
        map(median, zip(*part, strict=True)) for part in (readings[third:-third], readings[-third:])
    )
    figure("deploys", deploys)
    figure("share of a core", 100 * metrics["agent_cpu_seconds_total"] / elapsed, "%", at_most=2)
    figure("rate achieved", metrics["agent_ticks_total"] / elapsed, "Hz")
    figure("peak memory", max(mb for mb, _ in readings), "MB", at_most=200)
    figure("memory, last third less middle third", last_mb - middle_mb, "MB", at_most=2)
    figure("descriptors, last third less middle third", last_descriptors - middle_descriptors, at_most=3)
    figure("size of a ring of 4 MB", ring / 2**20, "MB", at_most=4)
    figure("incidents", len(raised), at_most=0)


def _time_ps(host, expected=PROCESSES):
    began = time.monotonic()
    assert len(host.ps()) == expected
    return time.monotonic() - began


def _measure(agent):
    """Its share of a core, its rate and its peak memory, with those of its workers, scraped every 15 s."""
    process, megabytes = agent.guest.outside, 0
    time.sleep(SETTLING_SECONDS)
    began, cpu, ticks = time.monotonic(), sum(process.cpu_times()[:4]), agent.metrics()["agent_ticks_total"]
    for second in range(SECONDS):
        time.sleep(1)
        with suppress(psutil.Error):
            megabytes = max(
                megabytes, sum(it.memory_info().rss for it in (process, *process.children())) / 2**20
            )
        if second % 15 == 14:
            agent.exposition()
    elapsed, cpu = time.monotonic() - began, sum(process.cpu_times()[:4]) - cpu
    return 100 * cpu / elapsed, (agent.metrics()["agent_ticks_total"] - ticks) / elapsed, megabytes


def _longest_wait(host, agent):
    """From a Ruby's start to its first sample."""
    started = {}
    for _ in range(10):
        began_ns = time.time_ns()
        started[host.start(find_ruby(LATEST).path, "-e", "sleep 5").pid] = began_ns
        time.sleep(0.73)
    time.sleep(6)
    profile = load([agent.folder])
    seen = {each.pid: profile.header.start_unix_ns + each.start_ns for each in profile.processes.values()}
    return max(seen[pid] - began_ns for pid, began_ns in started.items()) / 1e9


PARTS = {"cost": cost, "crowd": crowd, "incidents": incidents, "soak": soak}
