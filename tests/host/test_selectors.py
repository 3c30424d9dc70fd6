"""The flags that choose processes."""

import json
import signal

import pytest

from rbsample.profile.io.loading import load
from tests.support.recording import samples_in, until
from tests.support.tools import RBSAMPLE

CONTAINER = "abc123" * 10 + "abcd"


def spin(name):
    return f"def {name} = loop {{ 1000.times {{}}; sleep 0.001 }}; {name}"


def test_each_flag_chooses_its_processes(host, ruby):
    unit, jail = host.cgroup("shop.service"), host.cgroup(f"docker/{CONTAINER}")
    web, jobs = (host.ruby(ruby, "sleep", title=title, cgroups=[unit]).pid for title in ("web", "jobs 1"))
    jailed = host.ruby(ruby, "sleep", title="jobs 2", cgroups=[jail]).pid
    host.start("bash", "-c", "exec -a jobs sleep 100", cgroups=[unit])
    for flags, expected in [
        (["--match", "^jobs"], [jobs, jailed]),
        (["--match", "^web", "--match", "2$"], [web, jailed]),
        (["--all"], [web, jobs, jailed]),
        (["--unit", "sh*.service", "--match", "jobs"], [jobs]),
        (["--container", "containerd://abc123", "-p", web], [web, jailed]),
    ]:
        done = host.rbsample("snapshot", "--json", *flags)
        assert [each["pid"] for each in json.loads(done.stdout)] == expected, flags

    assert f"{web}" in host.rbsample("inspect", "--match", "web").stdout
    lines = host.rbsample("stat", "--unit", "shop", "-i", 0.05, "-d", 0.05).stdout.splitlines()
    assert [int(line.split()[1]) for line in lines[1:]] == [web, jobs]
    several = host.rbsample("heap", "--match", "jobs")
    assert several.returncode == 2
    assert [line.split()[:3] for line in several.stderr.splitlines()[2:]] == [
        ["-p", str(pid), "jobs"] for pid in (jobs, jailed)
    ]
    none = host.rbsample("snapshot", "--unit", "blog")
    assert none.returncode == 1 and "No Ruby is chosen by --unit blog" in none.stderr


def test_several_pids_are_all_recorded_until_the_last_has_ended(host, ruby):
    pids = [host.ruby(ruby, f"Thread.new {{ {spin(name)} }}; gets") for name in ("one", "other")]
    raw = host.folder / "both.raw"
    flags = "-p", pids[0].pid, "-p", pids[1].pid, "--raw-file", raw, "-f", "/dev/null", "--silent"
    recorder = host.start(*RBSAMPLE, "record", *flags)
    until(lambda: samples_in(raw, "Object#one"))
    pids[0].tell()
    pids[0].process.wait()
    before = samples_in(raw, "Object#other")
    until(lambda: samples_in(raw, "Object#other") > before + 100)
    pids[1].tell()
    assert recorder.process.wait(30) == 0


def test_a_match_is_awaited_and_followed_across_restarts_and_execs(host, ruby):
    raw = host.folder / "app.raw"
    bystander = host.ruby(ruby, spin("bystander"), title="other")
    late = host.start(
        "sh", "-c", 'read _; exec "$@"', "sh", ruby.path, "-e", f"$0 = 'wanted'; {spin('third')}"
    )
    recorder = host.start(
        *RBSAMPLE, "record", "--match", "^wanted", "--raw-file", raw, "-f", "/dev/null", "--silent"
    )
    second = json.dumps(f"$0 = 'wanted'; {spin('second')}")
    first = host.ruby(
        ruby, f"Thread.new {{ {spin('first')} }}; gets; exec '{ruby.path}', '-e', {second}", title="wanted"
    )
    until(lambda: samples_in(raw, "Object#first"))
    first.tell()
    until(lambda: samples_in(raw, "Object#second"))
    first.stop(signal.SIGKILL)
    late.tell()
    until(lambda: samples_in(raw, "Object#third"))
    assert recorder.stop(signal.SIGINT) == 0
    pids = [each.pid for each in load([raw]).processes.values()]
    assert pids == [first.pid, first.pid, late.pid] and bystander.pid not in pids


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--match", "("], "is not a regular expression"),
        (["--container", ""], "id is empty"),
        (["--unit", "shop", "--", "true"], "both --unit shop and the command"),
    ],
)
def test_mistakes_are_named(host, flags, message):
    done = host.rbsample("record", *flags)
    assert done.returncode == 2 and message in done.stderr
