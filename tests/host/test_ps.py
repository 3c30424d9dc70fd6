"""`ps`, and `top` with no target."""

import re
import shlex

import pytest

from tests.support.recording import until
from tests.support.rubies import find_ruby

CONTAINER = "c0ffee" * 10 + "abcd"
SPIN = "def spin = loop { 1000.times { 'x' * 100 } }; spin"


def test_it_lists_servers_as_a_tree_with_their_work_and_trouble(host, ruby):
    master = host.puma("shop", "-w", 2, "-t", "3:3", cgroups=[host.cgroup("shop.service")])
    jail = host.cgroup(f"docker-{CONTAINER}.scope", megabytes=200)
    full = host.start(
        "unshare", "-pf", ruby.path, "-e", '$x = "x" * (175 << 20); puts; STDOUT.flush; sleep', cgroups=[jail]
    )
    full.line()
    spinner = host.ruby(ruby, SPIN, title="import.rb hunter2", app="tools")
    crowded = host.puma("api", "-t", "1:1")
    host.start("sleep", 100)
    with host.request("shop", "/orders?deadlock"), host.request("api", "/?wait=99"), host.request("api", "/"):
        rubies = until(
            lambda: (found := host.ps()) and "deadlocked" in str(found) and len(found) == 6 and found
        )
        table = host.rbsample("ps").stdout

    workers = [each for each in rubies.values() if each["parent_pid"] == master.pid]
    assert [(it["role"], it["service"], it["unit"]) for it in (rubies[master.pid], *workers)] == [
        ("puma master", "shop-puma", "shop.service"),
        *[("puma worker", "shop-puma", "shop.service")] * 2,
    ]
    (stuck,) = (each for each in workers if each["trouble"])
    assert (stuck["trouble"], stuck["operation"]["name"], stuck["busy_threads"]) == (
        ["deadlocked"],
        "GET /orders",
        1,
    )
    (jailed,) = (each for each in rubies.values() if each["container"])
    assert (jailed["container"], jailed["trouble"]) == (CONTAINER[:12], ["near its memory limit"])
    assert 175 << 20 < jailed["private_bytes"] < jailed["memory_limit_bytes"] == 200 << 20
    assert [rubies[crowded.pid][key] for key in ("busy_threads", "threads", "queued", "trouble")] == [
        1,
        1,
        1,
        ["saturated"],
    ]
    busy = rubies[spinner.pid]
    assert (busy["role"], busy["app"], busy["ruby_version"]) == ("import", "tools", ruby.version)
    assert busy["gvl_share"] > 0.9 and busy["cpu"] > jailed["cpu"] == jailed["gvl_share"] == 0
    assert re.search(
        rf"^ *{master.pid}  puma master .*\n *\d+    puma worker  shop +shop ", table, re.MULTILINE
    )
    assert re.search(r"\[DEADLOCKED\].* GET /orders", table)
    assert "hunter2" not in table + str(rubies)


def test_the_jit_is_the_one_that_ruby_reports(host):
    warm = "def f = 1; 1000.times { f }; puts RUBY_DESCRIPTION[/[YZ]JIT/]; $stdout.flush; sleep"
    cases = [
        ("3.1.2", "--yjit"),
        ("3.1.2", "-W0"),
        ("3.4.8", "--yjit"),
        ("3.4.8", "-W0"),
        ("4.0.6", "--zjit"),
    ]
    guests = [host.ruby(find_ruby(version), warm, flag) for version, flag in cases]
    expected = {guest.pid: guest.line() or None for guest in guests}
    late = host.ruby(find_ruby("3.3.6"), "RubyVM::YJIT.enable; puts; $stdout.flush; sleep")
    late.line()
    assert {pid: each["jit"] for pid, each in host.ps().items()} == {**expected, late.pid: "YJIT"}


def test_those_that_may_not_be_read_are_counted_with_the_cure(host):
    theirs = host.start("setpriv", "--reuid=65534", "/usr/bin/ruby", "-e", "puts; STDOUT.flush; sleep")
    theirs.line()
    done = host.rbsample("ps", prefix=["setpriv", "--bounding-set=-sys_ptrace"])
    assert (done.returncode, done.stdout) == (0, "")
    assert f"1 Ruby can't be read: {theirs.pid}." in done.stderr and "--cap-add=SYS_PTRACE" in done.stderr


@pytest.mark.parametrize(
    ("flags", "stdout", "stderr"), [((), "", "No Ruby is running.\n"), (("--json",), "[]\n", "")]
)
def test_a_machine_without_ruby(host, flags, stdout, stderr):
    done = host.rbsample("ps", *flags)
    assert (done.returncode, done.stdout, done.stderr) == (0, stdout, stderr)


def test_top_opens_on_the_list_and_enter_goes_into_a_process(host, ruby, terminal):
    host.ruby(ruby, "sleep", title="idler")
    host.ruby(ruby, SPIN, title="spinner")
    terminal.run("top", before=shlex.join(host.enter), after="; echo status $?")
    terminal.expect(r"idler.*\n.*spinner")
    terminal.press("Down", "Enter")
    terminal.expect("Object#spin")
    terminal.press("q")
    terminal.expect("PID +ROLE")
    terminal.press("q")
    terminal.expect("status 0")
