"""The agent's folder, and reading it by service and by the clock."""

import signal
import time

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.modes import Mode
from tests.support.agent import Agent
from tests.support.pyroscope import PyroscopeServer
from tests.support.tools import rbsample

CONTAINER = "beef" * 16
POD = "5d7e0a4c-1b2f-4c3d-8e9f-0a1b2c3d4e5f"


def spin(name):
    return f"def {name} = loop {{ 20_000.times {{}}; sleep 0.001 }}; {name}"


def test_a_deploy_and_a_kill_are_read_back_by_the_clock(host, ruby):
    host.ruby(ruby, spin("sends_mail"), title="sidekiq 7.3.0 shop [1 of 5 busy]")
    old = host.ruby(ruby, spin("old_code"), title="puma: cluster worker 0: 1 [shop]")
    (folder := host.folder / "agent").mkdir(0o755)
    agent = Agent(host, "--rotate", 1, "--max-cpu", 100)
    second = host.rbsample("agent", "--dir", folder)
    assert second.returncode == 1 and "another rbsample is writing" in second.stderr
    agent.until(lambda: len(agent.periods()) > 1)
    old.stop(signal.SIGKILL)
    killed_at = time.time()
    agent.stop(signal.SIGKILL)
    profile = load([folder])
    assert (profile.header.start_unix_ns + profile.duration_ns) / 1e9 > killed_at - 1.5 and not profile.notes

    deployed_at = time.time()
    new = host.ruby(ruby, spin("new_code"), title="puma: cluster worker 0: 1 [shop]")
    agent = Agent(host, "--max-cpu", 100, "-r", 49)
    agent.await_pids(new.pid)
    assert agent.stop(signal.SIGTERM) == 0
    assert folder.stat().st_mode & 0o777 == 0o700

    def methods(*flags):
        done = rbsample("report", "-i", folder, "-f", "collapsed", "--mode", "wall", *flags)
        return {name for name in ("sends_mail", "old_code", "new_code") if name in done.stdout}

    assert methods("--service", "shop", "--from", "10m", "ago") == {"sends_mail", "old_code", "new_code"}
    assert methods("--service", "shop-puma", "--to", deployed_at) == {"old_code"}
    assert methods("--service", "*puma", "--from", deployed_at) == {"new_code"}
    span = "--from", deployed_at, "--to", deployed_at + 60
    diff = rbsample("diff", "-i", folder, "--service", "shop-puma", "--mode", "wall", *span)
    assert "old_code" in diff.stdout and "new_code" in diff.stdout and "sends_mail" not in diff.stdout, (
        diff.stderr
    )
    assert (
        "These did: shop-puma, shop-sidekiq." in rbsample("report", "-i", folder, "--service", "blog").stderr
    )


def test_each_service_is_uploaded_with_where_it_runs(host, ruby):
    pod = host.cgroup(f"kubepods/pod{POD}/{CONTAINER}")
    (name := host.folder / "hostname").write_text("shop-web-7c9d8b6f5d-x2x4z\n")
    in_a_pod = "unshare", "-m", "sh", "-c", f'mount --bind {name} /etc/hostname && exec "$@"', "sh"
    host.start(
        *in_a_pod, ruby.path, "-e", f"puts; STDOUT.flush; {spin('serves')}", app="app", cgroups=[pod]
    ).line()
    host.ruby(ruby, "def mails = loop { 1000.times {} }; mails", title="sidekiq 7.3.0 blog [1 of 5 busy]")
    with PyroscopeServer() as server:
        agent = Agent(
            host, "--upload", server.url, "--label", "host=web1", "--rotate", 1, "--max-cpu", 100, "-r", 99
        )
        uploads = {}
        while len(uploads) < 2:
            upload = server.ingested.get(timeout=60)
            uploads[upload.service] = upload
        agent.stop(signal.SIGTERM)
    everywhere = {"host": "web1", "ruby_version": ruby.version}
    assert {service: each.labels for service, each in uploads.items()} == {
        "shop-web-ruby": {**everywhere, "container": CONTAINER[:12], "pod": "shop-web-7c9d8b6f5d-x2x4z"},
        "blog-sidekiq": everywhere,
    }
    stacks = str(uploads["blog-sidekiq"].stacks)
    assert "mails" in stacks and "serves" not in stacks
    blog = load([agent.folder], Selection(mode=Mode.WALL, service=("blog",)))
    assert [each.service for each in blog.processes.values()] == ["blog-sidekiq"]
