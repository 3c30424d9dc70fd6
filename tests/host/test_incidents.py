"""Trouble that is planted in real servers, and the reports that come of it."""

import json
import signal
import stat

from rbsample.profile.io.loading import load
from tests.support.agent import Agent
from tests.support.host import APP
from tests.support.recording import until
from tests.support.tools import RBSAMPLE, rbsample


def line_of(text):
    lines = (APP / "work.rb").read_text().splitlines()
    return f"work.rb:{next(number for number, line in enumerate(lines, 1) if text in line)}"


def test_each_kind_of_trouble_is_saved_with_its_cause(host):
    limits = {"hungry": 150, "full": 150}
    servers = {
        app: host.puma(app, "-t", "4:4", cgroups=[host.cgroup(app, limits.get(app))], wait=False)
        for app in ("slow", "locked", "crashing", "hungry", "full", "healthy")
    }
    agent = Agent(host, "--max-cpu", 100, "--rotate", 3, "--metrics", 0)
    for app in servers:
        host.await_server(app)
    agent.await_pids(*(each.pid for each in servers.values()))
    for _ in range(14):  # so that it knows what is usual
        with (
            host.request("slow", "/orders?wait=0.11") as first,
            host.request("healthy", "/report?wait=0.11") as second,
        ):
            first.recv(1), second.recv(1)
    used = int(host.ps("-p", servers["full"].pid)[servers["full"].pid]["memory_used_bytes"]) >> 20
    with (
        host.request("slow", "/orders?wait=3"),
        host.request("locked", "/orders?deadlock"),
        host.request("crashing", "/search?crash=1.5"),
        host.request("hungry", "/export?hoard=50&wait=0.5&hoard=1000"),
        host.request("full", f"/export?hoard={138 - used}"),
        host.request("healthy", "/export?wait=3"),  # nothing says that this is unusual
    ):
        found = {app: agent.await_incident(servers[app].pid) for app in servers if app != "healthy"}
    assert agent.until(lambda: agent.metrics().get("incidents_total deadlock locked-puma")) == 1
    assert agent.stop(signal.SIGTERM) == 0

    assert sorted(each["cause"] for each in agent.incidents()) == sorted(
        each["cause"] for each in found.values()
    )
    assert {app: (each["cause"], each["service"]) for app, each in found.items()} == {
        "slow": ("slow", "slow-puma"),
        "locked": ("deadlock", "locked-puma"),
        "crashing": ("died", "crashing-puma"),
        "hungry": ("out-of-memory", "hungry-puma"),
        "full": ("memory", "full-puma"),
    }
    reports = {app: (each["folder"] / "report.md").read_text() for app, each in found.items()}
    (slow,) = found["slow"]["operations"]
    assert (
        slow["name"] == "GET /orders"
        and 2.8 < slow["seconds"] < 3.5
        and line_of("self.wait") in slow["mostly_at"]
    )
    assert "GET /export" in reports["hungry"].splitlines()[0]
    assert line_of("runs out of memory") in reports["hungry"].partition("# Profile")[0]
    assert "killed by SIGKILL" in reports["crashing"] and "Work.crash" in reports["crashing"]
    assert "of 150 MiB" in reports["full"]
    assert json.loads((found["locked"]["folder"] / "snapshot.json").read_text())["deadlocks"]
    assert found["locked"]["findings"][0]["kind"] == "deadlock"
    assert "is deadlocked: " in reports["locked"].partition("## Findings")[2].partition("\n## ")[0]
    explained = rbsample("explain", "-i", agent.folder, "--service", "locked-puma", "--json")
    assert json.loads(explained.stdout)["seconds"] > 1, explained.stderr
    for app, each in found.items():
        assert [it.pid for it in load([each["folder"]]).processes.values()] == [servers[app].pid]
        assert (each["folder"] / "report.html").read_text().startswith("<!DOCTYPE html>")
    assert not any(
        path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in agent.folder.rglob("[!.]*")
    )


def test_record_takes_slow(host):
    server = host.puma("shop")
    flags = (
        "-p",
        server.pid,
        "--slow",
        0.2,
        "-f",
        "/dev/null",
        "--silent",
        "--raw-file",
        host.folder / "shop.raw",
    )
    recorder = host.start(*RBSAMPLE, "record", *flags)
    until((host.folder / "shop.raw").exists)
    host.ask("shop", "/search?wait=0.05")
    host.ask("shop", "/orders?compute=0.5")
    assert recorder.stop(signal.SIGINT) == 0
    (summary,) = host.folder.glob("incidents/*-slow-*/incident.json")
    assert [each["name"] for each in json.loads(summary.read_text())["operations"]] == ["GET /orders"]
