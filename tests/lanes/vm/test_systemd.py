"""Under real systemd, and within the limits of cgroup v2."""

import json
import re

import pytest

from tests.lanes.vm.guest import SPIN
from tests.support.tools import ROOT

GROWING = """
def hoard(kept) = loop { kept << "x" * 1_000_000; sleep 0.05 }
sleep 5
hoard([])
"""
GROWING_REQUEST = """
require "rack"
def hoard(kept) = loop { kept << "x" * 1_000_000; sleep 0.05 }
class Shop; def call(env) = hoard([]); end
sleep 0.5 until File.exist?("/work/grow")
Shop.new.call(Rack::MockRequest.env_for("/export"))
"""
SERVER = """
$stdout.sync = true
%w[HUP USR2].each { |name| trap(name) { puts name } }
trap("TERM") { puts "TERM"; sleep 2; exit }
def serve() = (puts "ready #{$$}"; sleep)
serve
"""


@pytest.fixture
def unit(guest):
    """Starts shop.service, whose output goes to /work/shop.log."""

    def start(command, *settings):
        lines = ["[Service]", f"ExecStart={command}", "WorkingDirectory=/work", *settings]
        guest.write(
            "/etc/systemd/system/shop.service", "\n".join([*lines, "StandardOutput=append:/work/shop.log"])
        )
        guest.run("rm -f shop.log shop.raw shop.collapsed; systemctl daemon-reload; systemctl start shop")
        return int(shown(guest, "MainPID"))

    yield start
    print(guest.attempt("systemctl stop shop; systemctl reset-failed; journalctl -u shop; dmesg | tail").out)


def shown(guest, name):
    return guest.run(f"systemctl show --value --property={name} shop").strip()


def wrapped(script):
    return f"rbsample record -r 10 -f shop.collapsed --raw-file shop.raw -- ruby --disable-gems {script}"


def test_a_wrapped_server_gets_each_signal_once_and_stops_cleanly(guest, unit):
    guest.write("server.rb", SERVER)
    unit(
        wrapped("server.rb"),
        "ExecReload=kill -HUP $MAINPID",
        "User=app",
        "ProtectSystem=strict",
        "ReadWritePaths=/work",
    )
    guest.until("grep ready shop.log && rbsample report -i shop.raw -f collapsed | grep Object#serve")
    guest.run("systemctl reload shop")
    guest.until("grep HUP shop.log")
    guest.run("systemctl kill --signal=USR2 shop")
    guest.until("grep USR2 shop.log")
    guest.run("systemctl stop shop")
    assert re.findall("^(HUP|USR2|TERM)$", guest.run("cat shop.log"), re.M) == ["HUP", "USR2", "TERM"]
    assert shown(guest, "Result") == "success"
    assert "Object#serve" in guest.run("cat shop.collapsed")


def test_a_wrapped_server_outlives_its_recorder(guest, unit):
    guest.write("server.rb", SERVER)
    unit(wrapped("server.rb"))
    server = int(guest.until("grep ready shop.log").split()[1])
    guest.run(f"kill -9 $(ps -o ppid= -p {server})")
    guest.until("grep 'The command runs on' shop.log")
    assert shown(guest, "ActiveState") == "active"
    guest.run("systemctl reload shop || systemctl kill --kill-whom=main --signal=HUP shop")
    guest.until("grep HUP shop.log")


def test_a_command_that_is_killed_for_memory_keeps_its_profile(guest, unit):
    guest.write("growing.rb", GROWING)
    unit(wrapped("growing.rb"), "MemoryMax=200M")
    guest.until("! systemctl is-active shop | grep -x -e active -e deactivating")
    assert (shown(guest, "Result"), shown(guest, "ExecMainStatus")) == ("oom-kill", "137")
    assert "Object#hoard" in guest.run("cat shop.collapsed")


def test_time_over_a_quota_is_not_cpu_time(guest, unit):
    guest.write("spin.sh", f"exec {SPIN}")
    pid = unit("sh spin.sh", "CPUQuota=30%")
    guest.until("grep ready shop.log")
    guest.rbsample(f"record -p {pid} -d 40 -r 25 -f /dev/null --raw-file shop.raw")
    seconds = {}
    for mode in ("cpu", "wall"):
        report = json.loads(guest.rbsample(f"report -i shop.raw -f speedscope --mode {mode}"))
        seconds[mode] = sum(each["endValue"] for each in report["profiles"]) / 1e9
    assert seconds == pytest.approx({"cpu": 0.3 * 40, "wall": 40}, abs=2)
    assert re.search(r"gets no CPU for [67]\d%.* Object#spin", guest.rbsample("explain -i shop.raw"), re.S)


def test_heap_refuses_rather_than_have_its_neighbour_killed(guest, unit):
    guest.write(
        "full.rb", "KEPT = Array.new(300_000) { Object.new }; GC.start; $stdout.syswrite 'ready'; sleep"
    )
    pid = unit("ruby --disable-gems full.rb", "MemoryMax=120M")
    guest.until("grep ready shop.log")
    group = "/sys/fs/cgroup/system.slice/shop.service"
    heap = f"rbsample heap -p {pid} --retainers Object"
    refused = guest.attempt(f"echo $$ >{group}/cgroup.procs; {heap}")
    assert (refused.status, "--max-memory" in refused.err) == (1, True), refused.err
    assert "oom_kill 0" in guest.run(f"cat {group}/memory.events")
    assert "KEPT" in guest.run(f"{heap} --max-memory 1000")


def test_the_agents_unit_as_its_own_comment_installs_it(guest, unit):
    guest.run(re.search(r"^# +(cp .*)", (ROOT / "deploy/rbsample.service").read_text(), re.M)[1])
    try:
        guest.run("test -L /etc/systemd/system/multi-user.target.wants/rbsample.service")
        guest.write("growing.rb", GROWING_REQUEST)
        pid = unit("ruby growing.rb", "User=app", "MemoryMax=100M")
        guest.until("rbsample report -i /var/lib/rbsample -f collapsed --mode wall | grep growing.rb")
        (listed,) = json.loads(guest.rbsample("ps --unit shop --json"))
        assert (listed["pid"], listed["unit"]) == (pid, "shop.service")
        guest.run("touch grow")
        assert "Object#hoard" in guest.until("cat /var/lib/rbsample/incidents/*out-of-memory*/report.md")
        assert guest.run("systemctl show --value --property=NRestarts rbsample") == "0\n"
        assert "unset environment variable" not in guest.run("journalctl -u rbsample")
    finally:
        print(
            guest.attempt("systemctl disable --now rbsample; journalctl -u rbsample; ls /var/lib/rbsample/*")
        )
    assert guest.run("systemctl show --value --property=Result rbsample") == "success\n"
